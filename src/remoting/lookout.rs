//! Asks the name servers that this broker has joined who else has a topic.

use std::time::Duration;

use async_lock::Mutex;

use super::client::{Client, Route};
use super::registrar::NameServers;
use crate::edge::Passport;
use crate::runtime::net::look_up;
use crate::runtime::{Host, Machine};

/// The client that is being served waits three seconds.
const TIMEOUT: Duration = Duration::from_secs(1);
/// After none has answered, so that requests do not queue behind one another's attempts.
const REST: Duration = Duration::from_secs(1);

/// Each core has one.
pub struct Lookout {
    name_servers: NameServers,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    client: Option<Client>,
    rests_until: Duration,
}

impl Lookout {
    pub fn new(name_servers: NameServers) -> Self {
        Self { name_servers, state: Mutex::default() }
    }

    /// Gives an empty route if there are no name servers, and nothing if none of them answers.
    pub async fn route(&self, topic: &str) -> Option<Route> {
        if self.name_servers.is_empty() {
            return Some(Route::default());
        }
        let mut state = self.state.lock().await;
        if let Some(client) = state.client.take()
            && let Some(route) = state.ask(client, topic).await
        {
            return Some(route);
        } else if Machine.uptime() < state.rests_until {
            return None;
        }
        for name_server in self.name_servers.iter() {
            if let Ok(address) = look_up(name_server).await
                && let Ok(client) = Client::connect(address, &Passport::default(), TIMEOUT).await
                && let Some(route) = state.ask(client, topic).await
            {
                return Some(route);
            }
        }
        state.rests_until = Machine.uptime() + REST;
        None
    }
}

impl State {
    /// Keeps a `client` that gets an answer.
    async fn ask(&mut self, mut client: Client, topic: &str) -> Option<Route> {
        let route = client.routes(&[topic]).await.ok()?.pop();
        self.client = Some(client);
        route
    }
}
