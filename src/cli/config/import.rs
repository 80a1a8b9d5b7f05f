//! From an Apache broker's properties to pintle's settings.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use java_properties::{LineContent, PropertiesIter};
use toml::Value;

use super::apache_keys::{self, Fate};
use crate::cli::admin::{plain, table};

/// What Apache does where a key is left out, and pintle does not.
const OTHER_DEFAULTS: [(&str, &str); 5] = [
    ("bindAddress", "Apache listens on every address; pintle only on 127.0.0.1, until you set bind"),
    ("brokerName", "Apache takes the host's name; pintle is broker-a, until you set broker_name"),
    ("storePathRootDir", "Apache stores in ~/store; pintle in ./data, until you set data_dir"),
    ("flushDiskType", "Apache acknowledges before it flushes; pintle after"),
    ("cleanFileForciblyEnable", "on a full disk Apache deletes unexpired messages; pintle refuses sends"),
];

struct Entry {
    line: usize,
    key: String,
    value: String,
}

/// For each key, the entry that counts: the last, as in Java.
type InForce<'a> = BTreeMap<&'a str, &'a Entry>;

pub struct Import {
    pub settings: toml::Table,
    rows: Vec<[String; 4]>,
}

impl Import {
    pub fn read(properties: &[u8]) -> anyhow::Result<Self> {
        let mut entries = Vec::new();
        for line in PropertiesIter::new_with_encoding(properties, encoding_rs::UTF_8) {
            let line = line?;
            if let (line, LineContent::KVPair(key, value)) = (line.line_number(), line.consume_content()) {
                entries.push(Entry { line, key, value: value.trim().into() });
            }
        }
        let in_force: InForce = entries.iter().map(|entry| (&*entry.key, entry)).collect();
        let mut import = Self { settings: toml::Table::new(), rows: Vec::new() };
        let mut has_known_key = false;
        for entry in &entries {
            let fate = import.take(entry, &in_force).map_err(|error| {
                anyhow::anyhow!(plain(&format!("line {}, {}: {error:#}", entry.line, entry.key)))
            })?;
            has_known_key |= !matches!(fate, Fate::Unknown);
            import.note(entry, fate);
        }
        ensure!(has_known_key, "it has none of an Apache broker's keys, such as brokerName=broker-a");
        let is_unset = |key: &str| in_force.get(key).is_none_or(|entry| entry.value.is_empty());
        for (key, difference) in OTHER_DEFAULTS.into_iter().filter(|(key, _)| is_unset(key)) {
            import.rows.push(["-", key, "other default", difference].map(String::from));
        }
        Ok(import)
    }

    pub fn report(self) -> String {
        table(["LINE", "KEY", "OUTCOME", "DETAIL"], self.rows)
    }

    fn take(&mut self, entry: &Entry, in_force: &InForce) -> anyhow::Result<Fate> {
        let fate = match entry {
            Entry { key, .. } if !apache_keys::is_known(key) => Fate::Unknown,
            Entry { key, line, .. } if in_force[&**key].line != *line => {
                Fate::NotNeeded("it is set again below")
            }
            Entry { value, .. } if value.is_empty() => Fate::NotNeeded("it has no value"),
            Entry { key, value, .. } => convert(key, value, in_force)?,
        };
        if let Fate::Carried { key, value, .. } = &fate {
            super::flag_values(key, value)?;
            self.settings.insert((*key).into(), value.clone());
        }
        Ok(fate)
    }

    /// Shows no value but those that are carried over, since any other may be a secret.
    fn note(&mut self, entry: &Entry, fate: Fate) {
        // So may a stray line, such as the rest of a password, which reads as a key.
        let is_stray = matches!(fate, Fate::Unknown)
            && (entry.value.trim_matches('=').is_empty()
                || !entry.key.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter)));
        let (outcome, detail) = match fate {
            Fate::Carried { key, value, remark: "" } => ("carried over", format!("{key} = {value}")),
            Fate::Carried { key, value, remark } => ("carried over", format!("{key} = {value}; {remark}")),
            Fate::NotNeeded(reason) => ("not needed", reason.into()),
            Fate::Differs(difference) => ("NOT CARRIED", difference.into()),
            Fate::Unknown if is_stray => ("unknown", "this line is no key with a value".into()),
            Fate::Unknown => {
                ("unknown", "Apache RocketMQ 5.5 ignores it too, unless a plug-in reads it".into())
            }
        };
        let key = if is_stray { "-" } else { &entry.key };
        self.rows.push([entry.line.to_string(), key.into(), outcome.into(), detail]);
    }
}

fn convert(key: &str, value: &str, in_force: &InForce) -> anyhow::Result<Fate> {
    let other = |key: &str| in_force.get(key).map(|entry| &*entry.value).filter(|value| !value.is_empty());
    let carry = |key, value: Value, remark| Fate::Carried { key, value, remark };
    let is_guarded = apache_keys::ACCESS_CONTROL.iter().filter_map(|key| other(key)).any(|it| is(it, "true"));
    Ok(match key {
        "brokerClusterName" => carry("cluster_name", name(value)?, ""),
        "brokerName" => carry("broker_name", name(value)?, "to run beside the Apache broker, choose another"),
        "listenPort" => carry("broker_port", port(value)?, ""),
        "haListenPort" if value == "0" => Fate::NotNeeded("nodes use cluster_port, 10912 by default"),
        "haListenPort" => carry("cluster_port", port(value)?, "it is used only with peers"),
        "bindAddress" if is_guarded => {
            Fate::Differs("users are not imported, so pintle stays on 127.0.0.1 until you set bind")
        }
        "bindAddress" => {
            carry("bind", value.into(), "off loopback, also set admin_secret_file or allow_anonymous")
        }
        "brokerIP1" => carry("advertise", value.into(), "bind must let clients in there"),
        "namesrvAddr" => carry(
            "name_servers",
            value.into(),
            "remove it once they are gone, as pintle has its own on name_server_port; while it is set, \
             auto_create_topics is off by default",
        ),
        "autoCreateTopicEnable" => carry("auto_create_topics", boolean(value)?.into(), ""),
        "flushDiskType" if is(value, "SYNC_FLUSH") => carry("flush", "sync".into(), ""),
        "flushDiskType" if is(value, "ASYNC_FLUSH") => {
            carry("flush", "async".into(), "a power cut can lose the last 500 ms of sends")
        }
        "flushDiskType" => bail!("{value:?} is neither SYNC_FLUSH nor ASYNC_FLUSH"),
        "fileReservedTime" => {
            let hours: u32 = value.parse().with_context(|| format!("{value:?} is not a number of hours"))?;
            carry("retention", format!("{hours}h").into(), "")
        }
        "cleanFileForciblyEnable" => {
            carry("when_full", if boolean(value)? { "drop-oldest" } else { "refuse" }.into(), "")
        }
        // Not inside Apache's directory, which will be deleted one day.
        "storePathRootDir" => carry(
            "data_dir",
            format!("{}-pintle", value.trim_end_matches('/')).into(),
            "pintle cannot share Apache's; check that this is on the right disk",
        ),
        "storePathCommitLog" => {
            let is_within = |root| value.split(',').all(|path| Path::new(path.trim()).starts_with(root));
            match other("storePathRootDir").is_some_and(is_within) {
                true => Fate::NotNeeded("everything is stored in data_dir"),
                false => Fate::Differs("list a new directory on each of these disks in data_dir"),
            }
        }
        _ => apache_keys::fate(key, value),
    })
}

fn is(value: &str, word: &str) -> bool {
    value.eq_ignore_ascii_case(word)
}

fn boolean(value: &str) -> anyhow::Result<bool> {
    value.to_lowercase().parse().ok().with_context(|| format!("{value:?} is neither true nor false"))
}

fn port(value: &str) -> anyhow::Result<Value> {
    Ok(i64::from(value.parse::<u16>().with_context(|| format!("{value:?} is not a port"))?).into())
}

fn name(value: &str) -> anyhow::Result<Value> {
    crate::broker::names::check_broker("the name", value)?;
    Ok(value.into())
}
