//! Judges a message by a compiled expression, in three-valued logic.

use std::cmp::Ordering;

use super::body::Body;
use super::parser::{Expression as E, Place, Step};
use crate::store::message::Message;

#[derive(Clone, Copy)]
enum Value<'a> {
    /// Missing, or neither true nor false.
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(&'a [u8]),
    /// An object or an array of the body: it is there, but compares with nothing.
    Structure,
}

/// Text that had to be read as a number, and is none. As in RocketMQ, that rejects the whole message.
struct NotANumber;

type Outcome<T> = Result<T, NotANumber>;

pub fn matches(condition: &E, message: &Message<'_>) -> bool {
    matches!(Subject { message, body: Body::of(message) }.truth(condition), Ok(Some(true)))
}

struct Subject<'a> {
    message: &'a Message<'a>,
    body: Body<'a>,
}

impl Subject<'_> {
    fn truth(&self, expression: &E) -> Outcome<Option<bool>> {
        Ok(match self.value(expression)? {
            Value::Null => None,
            value => Some(matches!(value, Value::Boolean(true))),
        })
    }

    fn value<'a>(&'a self, expression: &'a E) -> Outcome<Value<'a>> {
        let text = |text: Option<&'a [u8]>| text.map_or(Value::Null, Value::Text);
        let truth = match expression {
            E::Null => None,
            E::Boolean(boolean) => Some(*boolean),
            E::Integer(integer) => return Ok(Value::Integer(*integer)),
            E::Float(float) => return Ok(Value::Float(*float)),
            E::Text(literal) => return Ok(Value::Text(literal.as_bytes())),
            E::Property(name) => return Ok(text(self.message.properties.get(name))),
            E::BodyText => {
                return Ok(text(self.message.properties.get("body").or_else(|| self.body.bytes())));
            }
            E::BodyPath(steps) => return Ok(self.part_of_body(steps)),
            E::Negate(operand) => {
                return Ok(match self.value(operand)? {
                    Value::Integer(integer) => Value::Integer(integer.saturating_neg()),
                    Value::Float(float) => Value::Float(-float),
                    _ => Value::Null,
                });
            }
            E::Not(operand) => self.truth(operand)?.map(|truth| !truth),
            E::All(parts) => decide(false, parts.iter().map(|part| self.truth(part)))?,
            E::Any(parts) => decide(true, parts.iter().map(|part| self.truth(part)))?,
            E::IsNull(operand) => Some(matches!(self.value(operand)?, Value::Null)),
            E::Equal(operands) => equal(self.value(&operands[0])?, self.value(&operands[1])?)?,
            E::Order(operands, accepted) => order(self.value(&operands[0])?, self.value(&operands[1])?)?
                .map(|order| accepted.contains(&order)),
            E::Between(operands) => {
                let value = self.value(&operands[0])?;
                let is_within =
                    |(bound, beyond)| Ok(order(value, self.value(bound)?)?.map(|order| order != beyond));
                decide(false, operands[1..].iter().zip([Ordering::Less, Ordering::Greater]).map(is_within))?
            }
            E::In(operand, list) => match self.value(operand)? {
                Value::Text(text) => Some(list.binary_search_by(|item| item.as_bytes().cmp(text)).is_ok()),
                _ => None,
            },
            E::Contains { within, text, place, is_negated } => Some(match self.value(within)? {
                Value::Text(within) if !text.is_empty() => {
                    contains(within, text.as_bytes(), *place) != *is_negated
                }
                _ => false,
            }),
        };
        Ok(truth.map_or(Value::Null, Value::Boolean))
    }

    fn part_of_body(&self, steps: &[Step]) -> Value<'_> {
        use serde_json::Value as Json;
        let part = steps.iter().fold(self.body.json(), |json, step| match step {
            Step::Member(name) => &json[name],
            Step::Index(index) => &json[index],
        });
        match part {
            Json::Null => Value::Null,
            Json::Bool(boolean) => Value::Boolean(*boolean),
            Json::Number(number) => number
                .as_i64()
                .map(Value::Integer)
                .or(number.as_f64().map(Value::Float))
                .unwrap_or(Value::Null),
            Json::String(text) => Value::Text(text.as_bytes()),
            Json::Array(_) | Json::Object(_) => Value::Structure,
        }
    }
}

/// `AND` if the `decisive` value is false, `OR` if it is true. It stops at the first decisive part.
fn decide(decisive: bool, parts: impl Iterator<Item = Outcome<Option<bool>>>) -> Outcome<Option<bool>> {
    let mut result = Some(!decisive);
    for part in parts {
        match part? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}

fn equal(left: Value<'_>, right: Value<'_>) -> Outcome<Option<bool>> {
    Ok(match (left, right) {
        // RocketMQ's answers where one or both sides are missing, lopsided as they are.
        (Value::Null, Value::Null) => Some(true),
        (Value::Null, _) => None,
        (Value::Text(left), Value::Text(right)) => Some(left == right),
        (Value::Boolean(left), Value::Boolean(right)) => Some(left == right),
        (Value::Text(text), Value::Boolean(boolean)) | (Value::Boolean(boolean), Value::Text(text)) => {
            Some(text.eq_ignore_ascii_case(b"true") == boolean)
        }
        _ => Some(order(left, right)? == Some(Ordering::Equal)),
    })
}

/// Text is read as the kind of number that it is compared with.
fn order(left: Value<'_>, right: Value<'_>) -> Outcome<Option<Ordering>> {
    fn read<N: std::str::FromStr>(text: &[u8]) -> Outcome<N> {
        str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(NotANumber)
    }
    let float = |value| match value {
        Value::Integer(integer) => Ok(Some(integer as f64)),
        Value::Float(float) => Ok(Some(float)),
        Value::Text(text) => read(text.trim_ascii()).map(Some),
        Value::Null | Value::Boolean(_) | Value::Structure => Ok(None),
    };
    Ok(match (left, right) {
        (Value::Null, _) | (_, Value::Null) => None,
        (Value::Integer(left), Value::Integer(right)) => Some(left.cmp(&right)),
        (Value::Text(left), Value::Integer(right)) => Some(read::<i64>(left)?.cmp(&right)),
        (Value::Integer(left), Value::Text(right)) => Some(left.cmp(&read(right)?)),
        _ => float(left)?.zip(float(right)?).and_then(|(left, right)| left.partial_cmp(&right)),
    })
}

fn contains(within: &[u8], text: &[u8], place: Place) -> bool {
    match place {
        Place::Anywhere => memchr::memmem::find(within, text).is_some(),
        Place::Start => within.starts_with(text),
        Place::End => within.ends_with(text),
    }
}
