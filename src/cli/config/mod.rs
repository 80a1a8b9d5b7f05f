//! Gives each setting its variable and its key in a TOML file.

mod apache_keys;
pub mod command;
mod import;
mod reference;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::{ArgAction, ArgMatches, Args, Command};
use toml::Value;

use super::settings::Settings;

const FILE_FLAG: &str = "config";

/// The settings alone, without variables or any command's own flags.
fn declaration() -> Command {
    Settings::augment_args(Command::new("settings"))
}

fn ids() -> Vec<String> {
    declaration().get_arguments().map(|flag| flag.get_id().to_string()).collect()
}

/// For a command that takes the settings.
pub fn with_variables(command: Command) -> Command {
    let ids = ids();
    command.mut_args(|flag| match ids.iter().find(|&id| flag.get_id() == id) {
        Some(id) => flag.env(format!("PINTLE_{}", id.to_uppercase())),
        None => flag,
    })
}

pub fn file_named_in(matches: &ArgMatches) -> Option<PathBuf> {
    matches.get_one(FILE_FLAG).cloned()
}

/// Makes the file's values the command's defaults, so that flags and variables still win.
pub fn with_file(command: Command, path: &Path) -> anyhow::Result<Command> {
    let read = || with_text(command, &std::fs::read_to_string(path)?);
    read().with_context(|| format!("cannot use {}", path.display()))
}

fn with_text(mut command: Command, text: &str) -> anyhow::Result<Command> {
    let keys: Vec<_> = ids().into_iter().filter(|id| id != FILE_FLAG).collect();
    let mut seen = Vec::new();
    for (written, value) in text.parse::<toml::Table>()? {
        let key = written.trim().to_lowercase().replace('-', "_");
        if !keys.contains(&key) {
            bail!("unknown key {written:?}; the keys are {}", keys.join(", "));
        } else if seen.contains(&key) {
            bail!("the key {key} is set twice");
        }
        let values = flag_values(&key, &value)?;
        command = command.mut_arg(&key, |flag| flag.default_values(values));
        seen.push(key);
    }
    Ok(command)
}

/// Fails if the flag would.
fn flag_values(key: &str, value: &Value) -> anyhow::Result<Vec<String>> {
    let declared = declaration();
    let repeats =
        declared.get_arguments().any(|it| it.get_id() == key && matches!(it.get_action(), ArgAction::Append));
    let values = match value {
        Value::Array(items) if repeats => items,
        value => std::slice::from_ref(value),
    };
    let values =
        values.iter().map(as_flag_value).collect::<Option<Vec<_>>>().filter(|values| !values.is_empty());
    let values = values.ok_or_else(|| anyhow!("{key} takes a string, number or boolean"))?;
    let flags = values.iter().map(|value| format!("--{}={value}", key.replace('_', "-")));
    if let Err(error) = declared.try_get_matches_from([String::new()].into_iter().chain(flags)) {
        let explanation = error.to_string();
        let lines = explanation.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
        bail!("bad value for {key}: {}", lines.map(str::trim).collect::<Vec<_>>().join(" "));
    }
    Ok(values)
}

fn as_flag_value(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().into()),
        Value::Integer(_) | Value::Boolean(_) => Some(value.to_string()),
        Value::Array(items) => {
            items.iter().map(as_flag_value).collect::<Option<Vec<_>>>().map(|items| items.join(","))
        }
        _ => None,
    }
}
