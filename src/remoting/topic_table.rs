//! A broker's topics as RocketMQ lists them, to name servers and to tools.

use std::collections::BTreeMap;

use bytes::Buf;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fastjson;
use crate::broker::{MessageType, Permission, TopicSettings};
use crate::cluster::visitors::Version;
use crate::store::compression::read_within;

const MAX_DECOMPRESSED: usize = 32 << 20;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicConfig {
    pub topic_name: String,
    pub read_queue_nums: i32,
    pub write_queue_nums: i32,
    pub perm: i32,
    pub order: bool,
    pub topic_sys_flag: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_filter_type: Option<String>,
    pub attributes: BTreeMap<String, String>,
}

impl TopicConfig {
    pub fn of(name: &str, settings: &TopicSettings) -> Self {
        Self {
            topic_name: name.into(),
            read_queue_nums: settings.read_queues as i32,
            write_queue_nums: settings.write_queues as i32,
            perm: settings.permission.0.into(),
            ..Self::default()
        }
    }

    /// Apache stores any numbers that it is given.
    pub fn settings(&self) -> TopicSettings {
        let named = |name: &String| MessageType::deserialize(json!(name)).ok();
        TopicSettings {
            read_queues: self.read_queue_nums.try_into().unwrap_or(0),
            write_queues: self.write_queue_nums.try_into().unwrap_or(0),
            permission: Permission(self.perm as u8 & Permission::ALL.0),
            message_type: self.attributes.get("message.type").and_then(named).unwrap_or_default(),
        }
    }

    /// Of "name read write permission filter attributes", this takes what routes need.
    fn from_words(line: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(line).ok()?.split(' ');
        let topic_name = words.next()?.into();
        let mut number = || words.next()?.parse().ok();
        let (read_queue_nums, write_queue_nums, perm) = (number()?, number()?, number()?);
        Some(Self { topic_name, read_queue_nums, write_queue_nums, perm, ..Self::default() })
    }
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "Version")]
struct DataVersion {
    #[serde(rename = "stateVersion", default)]
    epoch: i64,
    #[serde(rename = "timestamp")]
    time: i64,
    counter: i64,
}

#[derive(Default, Deserialize, Serialize)]
pub struct TopicTable {
    #[serde(rename = "topicConfigTable")]
    pub topics: BTreeMap<String, TopicConfig>,
    #[serde(rename = "dataVersion", with = "DataVersion")]
    pub version: Version,
    /// Topics whose queues are mapped onto those of other brokers.
    #[serde(rename = "topicQueueMappingDetailMap", default, skip_serializing)]
    pub static_topics: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct RegistrationBody {
    topic_config_serialize_wrapper: TopicTable,
}

impl TopicTable {
    pub fn into_registration(self) -> Vec<u8> {
        serde_json::to_vec(&RegistrationBody { topic_config_serialize_wrapper: self }).expect("keys are text")
    }

    pub fn from_registration(body: &[u8]) -> serde_json::Result<Self> {
        fastjson::read(body).map(|body: RegistrationBody| body.topic_config_serialize_wrapper)
    }

    pub fn from_compressed_registration(body: &[u8]) -> Option<Self> {
        fn part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
            let len = rest.try_get_u32().ok()?;
            rest.split_off(..len as usize)
        }
        let plain = read_within(flate2::bufread::ZlibDecoder::new(body), MAX_DECOMPRESSED)?;
        let rest = &mut &plain[..];
        let version = read_version(part(rest)?).ok()?;
        let topics = (0..rest.try_get_u32().ok()?).map(|_| TopicConfig::from_words(part(rest)?));
        let topics =
            topics.map(|topic| topic.map(|it| (it.topic_name.clone(), it))).collect::<Option<_>>()?;
        Some(Self { topics, version, ..Self::default() })
    }
}

pub fn read_version(body: &[u8]) -> serde_json::Result<Version> {
    DataVersion::deserialize(&mut serde_json::Deserializer::from_slice(body))
}

/// Of a registration's body as it is sent.
pub fn checksum(body: &[u8]) -> u32 {
    crc32fast::hash(body) & i32::MAX as u32
}
