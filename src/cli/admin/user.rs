//! `pintle user`

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::ensure;
use clap::{Args, Subcommand};
use serde_json::json;

use super::output::{Verdict, print, print_json};
use super::{Cluster, Consent, Remote, Scope, table};
use crate::broker::{Right, Secret, UserEdit, UserSummary};
use crate::cli::identity::{read_secret, user_name};
use crate::remoting::codec::codes::request;

#[derive(Subcommand)]
pub enum Command {
    /// List the users and their rights
    List(Scope),
    /// Create a user, and print its secret this once. From the first user on, requests must be signed
    Create {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        rights: Rights,
        #[command(flatten)]
        secret: NewSecret,
    },
    /// Give a user more rights
    Grant {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        rights: Rights,
    },
    /// Take rights away, as they were granted
    Revoke {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        rights: Rights,
    },
    /// Give a user a new secret. The old one stops working at once
    Rotate {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        secret: NewSecret,
        #[command(flatten)]
        consent: Consent,
    },
    /// Refuse a user's requests, but keep its secret and rights
    Disable(Target),
    /// Take a disabled user's requests again
    Enable(Target),
    /// Delete a user
    Delete {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Target {
    /// Clients give it as their access key
    #[arg(value_parser = user_name)]
    name: String,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Args)]
pub struct NewSecret {
    /// Take the new secret from this file [default: a random one, which is printed]
    #[arg(long, value_name = "FILE")]
    new_secret_file: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Rights, each on names such as orders or 'shop-*'")]
pub struct Rights {
    /// Send to these topics
    #[arg(long, value_name = "TOPICS", value_delimiter = ',')]
    publish: Vec<String>,
    /// Read these topics
    #[arg(long, value_name = "TOPICS", value_delimiter = ',')]
    subscribe: Vec<String>,
    /// Consume as a member of these groups
    #[arg(long, value_name = "GROUPS", value_delimiter = ',')]
    group: Vec<String>,
    /// Create, change and delete these topics, and use them
    #[arg(long, value_name = "TOPICS", value_delimiter = ',')]
    admin_topic: Vec<String>,
    /// Create, change, rewind and delete these groups, and consume in them
    #[arg(long, value_name = "GROUPS", value_delimiter = ',')]
    admin_group: Vec<String>,
    /// See all figures, settings and members, but no message
    #[arg(long)]
    watch: bool,
    /// Do anything
    #[arg(long)]
    admin: bool,
}

impl Rights {
    fn list(self) -> anyhow::Result<BTreeSet<Right>> {
        let each = |patterns: Vec<String>, right: fn(String) -> Right| {
            patterns.into_iter().map(move |pattern| right(pattern.trim().into()))
        };
        let named = [
            each(self.publish, Right::Publish),
            each(self.subscribe, Right::Subscribe),
            each(self.group, Right::Group),
            each(self.admin_topic, Right::AdminTopic),
            each(self.admin_group, Right::AdminGroup),
        ];
        let general = [self.watch.then_some(Right::Watch), self.admin.then_some(Right::Admin)];
        let rights: BTreeSet<_> = named.into_iter().flatten().chain(general.into_iter().flatten()).collect();
        ensure!(!rights.is_empty(), "give a right, such as --publish orders; see --help");
        rights.iter().try_for_each(Right::check)?;
        Ok(rights)
    }
}

fn as_flag(right: &Right) -> String {
    match right {
        Right::Admin => "--admin".into(),
        Right::Watch => "--watch".into(),
        Right::Publish(topics) => format!("--publish {topics}"),
        Right::Subscribe(topics) => format!("--subscribe {topics}"),
        Right::AdminTopic(topics) => format!("--admin-topic {topics}"),
        Right::Group(groups) => format!("--group {groups}"),
        Right::AdminGroup(groups) => format!("--admin-group {groups}"),
    }
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    let nothing = UserEdit::default();
    match command {
        Command::List(scope) => list(scope).await,
        Command::Create { target, rights, secret } => {
            let edit = UserEdit { granted: rights.list()?, ..nothing };
            let mut cluster = target.connect().await?;
            if users(&mut cluster).await?.iter().any(|user| user.name == target.name) {
                return Err(Verdict::nothing_to_do(&format!("the user {} exists", target.name)));
            }
            target.give_secret(cluster, request::ADD_USER, edit, secret).await
        }
        Command::Grant { target, rights } => {
            target.edit(UserEdit { granted: rights.list()?, ..nothing }).await
        }
        Command::Revoke { target, rights } => {
            target.edit(UserEdit { revoked: rights.list()?, ..nothing }).await
        }
        Command::Disable(target) => target.edit(UserEdit { is_enabled: Some(false), ..nothing }).await,
        Command::Enable(target) => target.edit(UserEdit { is_enabled: Some(true), ..nothing }).await,
        Command::Rotate { target, secret, consent } => {
            let (cluster, _) = target.find().await?;
            let question = format!("shut out every client that has the present secret of {}?", target.name);
            consent.require(&question, "nothing was changed")?;
            target.give_secret(cluster, request::EDIT_USER, nothing, secret).await
        }
        Command::Delete { target, consent } => {
            let (mut cluster, _) = target.find().await?;
            let is_last = users(&mut cluster).await?.len() == 1;
            let then = if is_last { ", so that anybody may do anything" } else { "" };
            consent.require(&format!("delete the user {}{then}?", target.name), "nothing was deleted")?;
            target.ask(&mut cluster, request::DELETE_USER, &nothing).await?;
            target.report("deleted")
        }
    }
}

async fn list(scope: Scope) -> anyhow::Result<()> {
    let list = async |broker: &mut Remote| broker.read::<Vec<UserSummary>>(request::USERS).await.map(Some);
    scope.find_pintles().await?.on_each(list).await.report("there is no broker", |brokers| {
        let users = brokers.into_iter().flat_map(|(_, users)| users).map(|user| (user.name.clone(), user));
        let rows = Vec::from_iter(BTreeMap::from_iter(users).into_values().map(|user| {
            let state = if user.is_enabled { "enabled" } else { "disabled" };
            [user.name, state.into(), Vec::from_iter(user.rights.iter().map(as_flag)).join(" ")]
        }));
        if rows.is_empty() {
            "there is no user, so anybody may do anything".into()
        } else {
            table(["USER", "STATE", "RIGHTS"], rows)
        }
    })
}

async fn users(cluster: &mut Cluster) -> anyhow::Result<Vec<UserSummary>> {
    cluster.brokers[0].read(request::USERS).await
}

impl Target {
    /// The brokers of a cluster learn of users from each other, so one that has a master is enough. Brokers that
    /// only share Apache's name servers do not, and are each told.
    async fn connect(&self) -> anyhow::Result<Cluster> {
        let mut cluster = self.scope.find_pintles().await?;
        cluster.brokers.retain(Remote::has_master);
        ensure!(!cluster.brokers.is_empty(), "no broker has a master");
        if cluster.name_server.ask(request::NODE_STATUS, &[], &[]).await.is_ok() {
            cluster.brokers.truncate(1);
        }
        Ok(cluster)
    }

    async fn find(&self) -> anyhow::Result<(Cluster, UserSummary)> {
        let mut cluster = self.connect().await?;
        let user = users(&mut cluster).await?.into_iter().find(|user| user.name == self.name);
        Ok((cluster, user.ok_or_else(|| Verdict::nothing_to_do(&format!("there is no user {}", self.name)))?))
    }

    async fn ask(&self, cluster: &mut Cluster, code: i32, edit: &UserEdit) -> anyhow::Result<()> {
        let body = serde_json::to_vec(edit)?;
        let ask =
            async |broker: &mut Remote| broker.ask(code, &[("username", &self.name)], &body).await.map(Some);
        cluster.on_each(ask).await.unless_any_failed().map(drop)
    }

    async fn edit(&self, edit: UserEdit) -> anyhow::Result<()> {
        let (mut cluster, user) = self.find().await?;
        if let Some(right) = edit.revoked.difference(&user.rights).next() {
            let remark = format!("{} has no right {}; see `pintle user list`", self.name, as_flag(right));
            return Err(Verdict::nothing_to_do(&remark));
        }
        self.ask(&mut cluster, request::EDIT_USER, &edit).await?;
        self.report("updated")
    }

    /// The secret alone goes to the standard output, so that it can be put in a file.
    async fn give_secret(
        &self,
        mut cluster: Cluster,
        code: i32,
        edit: UserEdit,
        new: NewSecret,
    ) -> anyhow::Result<()> {
        let given = new.new_secret_file.as_deref().map(read_secret).transpose()?;
        let secret = given.clone().unwrap_or_else(Secret::random);
        self.ask(&mut cluster, code, &UserEdit { secret: Some(secret.clone()), ..edit }).await?;
        if given.is_some() {
            self.report(if code == request::ADD_USER { "created" } else { "updated" })
        } else if self.scope.json {
            print_json(&json!({"user": self.name, "secret": secret}))
        } else {
            eprintln!("the secret of {} is not shown again", self.name);
            print(&String::from(secret))
        }
    }

    fn report(&self, verb: &str) -> anyhow::Result<()> {
        if self.scope.json {
            print_json(&json!({"user": self.name, "state": verb}))
        } else {
            print(&format!("{verb} {}", self.name))
        }
    }
}
