//! The table of settings in `docs/configuration.md`.

use clap::Arg;

pub fn markdown() -> String {
    let rows: String =
        super::declaration().get_arguments().filter(|flag| !flag.is_hide_set()).map(row).collect();
    format!("| Flag | Default | Meaning |\n|---|---|---|\n{rows}")
}

fn row(flag: &Arg) -> String {
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    // A default that is worked out at start is described at the end of the help.
    let (meaning, default) = match (help.split_once(" [default: "), flag.get_default_values()) {
        (Some((meaning, default)), _) => (meaning, default.trim_end_matches(']').to_owned()),
        (None, [value]) if !value.is_empty() => (&*help, format!("`{}`", value.display())),
        (None, _) => (&*help, "none".into()),
    };
    let choices = flag
        .get_possible_values()
        .into_iter()
        .filter_map(|choice| Some(format!(" `{}`: {}.", choice.get_name(), choice.get_help()?)));
    format!(
        "| `--{} {}` | {default} | {meaning}.{} |\n",
        flag.get_long().unwrap_or_default(),
        flag.get_value_names().unwrap_or_default().join(" "),
        choices.collect::<String>()
    )
}
