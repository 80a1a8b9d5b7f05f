//! What every scenario starts from. A topic and its consumer group have the same name.

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::error::ClientError;
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::{MessageBuilder, MessageView};
use rocketmq::model::transaction::TransactionResolution;
use rocketmq::{Producer, SimpleConsumer};

pub const LONG_LEASE: Duration = Duration::from_secs(600);

/// Marks a place where pintle differs from Apache RocketMQ on purpose.
pub fn differs<T>(apache: T, pintle: T) -> T {
    if env::var("INTEROP_BROKER").unwrap() == "apache" { apache } else { pintle }
}

pub fn stage(words: &[&str]) -> String {
    let output = Command::new("stage").args(words).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub fn bodies(messages: &[MessageView]) -> Vec<&str> {
    messages.iter().map(|message| str::from_utf8(message.body()).unwrap()).collect()
}

pub fn status(error: &ClientError) -> &str {
    let code = error.context().iter().find(|(key, _)| *key == "code");
    &code.unwrap_or_else(|| panic!("no status in {error:?}")).1
}

pub async fn eventually(mut attempt: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !attempt().await {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// A topic, with a producer and a consumer. The producer's checker gives the verdict that a body names.
pub struct Scene {
    pub topic: String,
    pub producer: Producer,
    pub consumer: SimpleConsumer,
    pub filter: FilterExpression,
}

impl Scene {
    /// Takes the options of `stage create`.
    pub async fn create(options: &str) -> Self {
        let words: Vec<_> = ["create"].into_iter().chain(options.split_whitespace()).collect();
        Self::connect(&env::var("INTEROP_GRPC").unwrap(), stage(&words)).await
    }

    pub async fn connect(endpoint: &str, topic: String) -> Self {
        let mut settings = ClientOption::default();
        settings.set_access_url(endpoint);
        settings.set_access_key("apps");
        settings.set_secret_key("their secret");
        // The default of 3 s is too short for a machine that runs every scenario at once.
        settings.set_timeout(Duration::from_secs(20));
        // This is also the deadline, and Apache meets it only if it is over its own limit of 20 s.
        settings.set_long_polling_timeout(Duration::from_secs(differs(40, 5)));

        let mut publishing = ProducerOption::default();
        publishing.set_topics(vec![&topic]);
        let checker = Box::new(|_, half: MessageView| match half.body() {
            b"commit" => TransactionResolution::COMMIT,
            _ => TransactionResolution::ROLLBACK,
        });
        let mut producer = Producer::new_transaction_producer(publishing, settings.clone(), checker).unwrap();
        producer.start().await.unwrap();

        let mut subscription = SimpleConsumerOption::default();
        subscription.set_consumer_group(&topic);
        subscription.set_topics(vec![&topic]);
        let mut consumer = SimpleConsumer::new(subscription, settings).unwrap();
        consumer.start().await.unwrap();
        Self { topic, producer, consumer, filter: FilterExpression::new(FilterType::Tag, "*") }
    }

    pub fn message(&self, body: &str) -> MessageBuilder {
        MessageBuilder::builder().set_topic(&self.topic).set_body(body.into())
    }

    /// Returns the message's id.
    pub async fn send(&self, message: MessageBuilder) -> Result<String, ClientError> {
        Ok(self.producer.send(message.build()?).await?.message_id().to_owned())
    }

    /// An empty poll ends so near its deadline that a busy machine may miss it, but not every time.
    pub async fn poll(&self, most: i32, lease: Duration) -> Result<Vec<MessageView>, ClientError> {
        let mut retries = 0..4;
        loop {
            match self.consumer.receive_with(&self.topic, &self.filter, most, lease).await {
                Err(error)
                    if format!("{error:?}").contains("Timeout expired") && retries.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    /// Receives until it has `count` messages, and acknowledges none.
    pub async fn receive(&self, count: usize, lease: Duration) -> Vec<MessageView> {
        let mut received = Vec::new();
        eventually(async || {
            received.extend(self.poll(32, lease).await.unwrap());
            received.len() >= count
        })
        .await;
        assert_eq!(received.len(), count);
        received
    }
}
