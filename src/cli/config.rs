//! Gives each flag of a command its variable and its key in a TOML file.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::{ArgAction, ArgMatches, Command};
use toml::Value;

const FILE_FLAG: &str = "config";

pub fn with_variables(command: Command) -> Command {
    command.mut_args(|flag| {
        let variable = format!("PINTLE_{}", flag.get_id().as_str().to_uppercase());
        flag.env(variable)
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
    let keys: Vec<_> =
        command.get_arguments().map(|flag| flag.get_id().to_string()).filter(|id| id != FILE_FLAG).collect();
    let mut seen = Vec::new();
    for (written, value) in text.parse::<toml::Table>()? {
        let key = written.trim().to_lowercase().replace('-', "_");
        if !keys.contains(&key) {
            bail!("unknown key {written:?}; the keys are {}", keys.join(", "));
        } else if seen.contains(&key) {
            bail!("the key {key} is set twice");
        }
        let values = match value {
            Value::Array(items)
                if command
                    .get_arguments()
                    .any(|it| *it.get_id() == key && matches!(it.get_action(), ArgAction::Append)) =>
            {
                items
            }
            value => vec![value],
        };
        let values =
            values.iter().map(as_flag_value).collect::<Option<Vec<_>>>().filter(|values| !values.is_empty());
        let values = values.ok_or_else(|| anyhow!("{written} takes a string, number or boolean"))?;
        let flags = values.iter().map(|value| format!("--{}={value}", key.replace('_', "-")));
        let alone = command.clone().mut_args(|flag| flag.env(None));
        if let Err(error) = alone.try_get_matches_from([String::new()].into_iter().chain(flags)) {
            let explanation = error.to_string();
            let lines = explanation.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
            bail!("bad value for {written}: {}", lines.map(str::trim).collect::<Vec<_>>().join(" "));
        }
        command = command.mut_arg(&key, |flag| flag.default_values(values));
        seen.push(key);
    }
    Ok(command)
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
