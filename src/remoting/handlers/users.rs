//! Users and their rights: in pintle's own terms, and in those of RocketMQ's ACL 2.0.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Handled;
use crate::broker::{Right, Secret, UserEdit, UserSummary};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::{request, response};
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;

const SUBJECT_PREFIX: &str = "User:";

fn bad(remark: impl Into<String>) -> Fault {
    Fault::new(response::BAD_PARAMETER, remark)
}

/// The parser's own complaint may quote a secret.
fn body<T: DeserializeOwned>(request: &Command<'_>) -> Result<T, Fault> {
    serde_json::from_slice(request.body())
        .map_err(|it| bad(format!("the body cannot be read at byte {}", it.column())))
}

pub async fn list(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let _turn = connection.line.bulk_turn().await?;
    connection.succeed_with_json(request.head, &connection.broker.users())
}

pub async fn change(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (broker, name) = (&connection.broker, request.text("username")?);
    match request.head.code {
        request::ADD_USER => broker.create_user(name, body(request)?).await,
        request::EDIT_USER => broker.update_user(name, body(request)?).await,
        request::CREATE_USER => broker.create_user(name, body::<UserInfo>(request)?.edit()?).await,
        request::UPDATE_USER => broker.update_user(name, body::<UserInfo>(request)?.edit()?).await,
        _ => broker.delete_user(name).await,
    }?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UserInfo {
    password: Option<Secret>,
    user_type: Option<String>,
    user_status: Option<String>,
}

impl UserInfo {
    fn edit(self) -> Result<UserEdit, Fault> {
        let choose = |given: Option<String>, yes: &str, no: &str| match given.filter(|it| !it.is_empty()) {
            Some(word) if word.eq_ignore_ascii_case(yes) => Ok(Some(true)),
            Some(word) if word.eq_ignore_ascii_case(no) => Ok(Some(false)),
            Some(word) => Err(bad(format!("give {yes} or {no}, not {word:.40?}"))),
            None => Ok(None),
        };
        let is_admin = choose(self.user_type, "Super", "Normal")?;
        let admin_if = |wanted| BTreeSet::from_iter((is_admin == Some(wanted)).then_some(Right::Admin));
        let is_enabled = choose(self.user_status, "enable", "disable")?;
        Ok(UserEdit { secret: self.password, is_enabled, revoked: admin_if(false), granted: admin_if(true) })
    }
}

#[derive(Deserialize)]
struct Acl {
    policies: Vec<Policy>,
}

#[derive(Deserialize)]
struct Policy {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    resource: String,
    actions: Vec<String>,
    source_ips: Option<Vec<String>>,
    decision: String,
}

impl Entry {
    /// What cannot be said here is refused, as anything near it would allow more than was asked for.
    fn rights(&self) -> Result<Vec<Right>, Fault> {
        if !self.decision.eq_ignore_ascii_case("Allow") || self.source_ips.iter().flatten().next().is_some() {
            return Err(bad(
                "pintle denies all that is not allowed, from any address, so it has no Deny or source IPs",
            ));
        }
        let (kind, pattern) = self.resource.split_once(':').unwrap_or((&self.resource, ""));
        let right = |action: &String| match (&*kind.to_lowercase(), &*action.to_lowercase()) {
            ("topic", "pub") => Ok(Right::Publish(pattern.into())),
            ("topic", "sub") => Ok(Right::Subscribe(pattern.into())),
            ("topic", "all") => Ok(Right::AdminTopic(pattern.into())),
            ("group", "sub") => Ok(Right::Group(pattern.into())),
            ("group", "all") => Ok(Right::AdminGroup(pattern.into())),
            ("cluster", "get" | "list") => Ok(Right::Watch),
            _ => Err(bad(format!(
                "the actions are Pub, Sub or All on a Topic, Sub or All on a Group, and Get or List on a Cluster, \
                 unlike {action:.40?} on {:.300?}",
                self.resource
            ))),
        };
        self.actions.iter().map(right).collect()
    }
}

/// Its resource and its action. An admin is a type of user instead.
fn in_acl(right: &Right) -> Option<(String, &'static str)> {
    Some(match right {
        Right::Admin => return None,
        Right::Watch => ("Cluster:*".into(), "Get"),
        Right::Publish(topics) => (format!("Topic:{topics}"), "Pub"),
        Right::Subscribe(topics) => (format!("Topic:{topics}"), "Sub"),
        Right::AdminTopic(topics) => (format!("Topic:{topics}"), "All"),
        Right::Group(groups) => (format!("Group:{groups}"), "Sub"),
        Right::AdminGroup(groups) => (format!("Group:{groups}"), "All"),
    })
}

fn subject<'a>(request: &'a Command<'_>) -> Result<&'a str, Fault> {
    request.text("subject")?.strip_prefix(SUBJECT_PREFIX).ok_or_else(|| bad("a subject is User: and a name"))
}

/// An entry takes the place of those for its resource.
pub async fn change_acl(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (name, mut edit) = (subject(request)?, UserEdit::default());
    let mut resources = BTreeSet::new();
    if request.head.code != request::DELETE_ACL {
        for entry in body::<Acl>(request)?.policies.iter().flat_map(|policy| &policy.entries) {
            edit.granted.extend(entry.rights()?);
        }
        resources.extend(edit.granted.iter().filter_map(in_acl).map(|(resource, _)| resource));
    } else if let Some(resource) = request.optional_text("resource")? {
        let (kind, pattern) = resource.split_once(':').unwrap_or((resource, ""));
        resources.insert(match &*kind.to_lowercase() {
            "topic" => format!("Topic:{pattern}"),
            "group" => format!("Group:{pattern}"),
            "cluster" => "Cluster:*".into(),
            _ => {
                return Err(bad(format!(
                    "a resource is a Topic, a Group or a Cluster, unlike {resource:.300?}"
                )));
            }
        });
    }
    let goes_for_all = resources.is_empty() && request.head.code == request::DELETE_ACL;
    let present =
        connection.broker.users().into_iter().filter(|user| user.name == name).flat_map(|it| it.rights);
    edit.revoked.extend(present.filter(|right| {
        in_acl(right).is_some_and(|(resource, _)| goes_for_all || resources.contains(&resource))
    }));
    connection.broker.update_user(name, edit).await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

fn user_info(user: UserSummary) -> Option<Value> {
    Some(json!({
        "username": user.name,
        "password": "(hidden)",
        "userType": if user.rights.contains(&Right::Admin) { "Super" } else { "Normal" },
        "userStatus": if user.is_enabled { "enable" } else { "disable" },
    }))
}

fn acl_info(user: UserSummary, part_of_resource: &str) -> Option<Value> {
    let mut actions = BTreeMap::<_, Vec<_>>::new();
    for (resource, action) in
        user.rights.iter().filter_map(in_acl).filter(|it| it.0.contains(part_of_resource))
    {
        actions.entry(resource).or_default().push(action);
    }
    let entry = |(resource, actions)| json!({"resource": resource, "actions": actions, "decision": "Allow"});
    let entries =
        Some(Vec::from_iter(actions.into_iter().map(entry))).filter(|entries| !entries.is_empty())?;
    let subject = format!("{SUBJECT_PREFIX}{}", user.name);
    Some(json!({"subject": subject, "policies": [{"policyType": "Custom", "entries": entries}]}))
}

pub async fn describe(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (_turn, mut users) = (connection.line.bulk_turn().await?, connection.broker.users().into_iter());
    let filter = |name| request.optional_text(name).map(Option::unwrap_or_default);
    let found = match request.head.code {
        request::GET_USER => {
            let name = request.text("username")?;
            users.find(|user| user.name == name).and_then(user_info)
        }
        request::GET_ACL => {
            let name = subject(request)?;
            users.find(|user| user.name == name).and_then(|user| acl_info(user, ""))
        }
        request::LIST_USERS => {
            let part = filter("filter")?;
            Some(users.filter(|user| user.name.contains(part)).filter_map(user_info).collect())
        }
        _ => {
            let (part, resource) = (filter("subjectFilter")?, filter("resourceFilter")?);
            let users = users.filter(|user| user.name.contains(part.trim_start_matches(SUBJECT_PREFIX)));
            Some(users.filter_map(|user| acl_info(user, resource)).collect())
        }
    };
    connection.succeed_if_it_fits(request.head, found.map(|it| it.to_string().into()).unwrap_or_default())
}
