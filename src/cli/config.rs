//! The config file. Each key is the twin of a flag of `serve`, with `_` for `-`, and goes through the same parser.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches};
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use crate::Failure;

const MAX_BYTES: u64 = 1 << 20;
/// Keys that are a list only on a server for both versions of IP.
const PER_IP_VERSION: [&str; 2] = ["listen", "gateway"];

/// Reads a small text file, in UTF-8 or, as Windows tools save it, in UTF-16 with a byte order mark.
pub(crate) fn read_text(path: &Path) -> std::io::Result<String> {
    use std::io::Read;
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(std::io::Error::other("it is over 1 MiB"));
    }
    let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) else {
        return Err(std::io::Error::other("it is not text in UTF-8 or UTF-16"));
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The flags of `serve` that have a key.
fn twins(grammar: &clap::Command) -> Vec<(String, &Arg)> {
    let serve = grammar.find_subcommand("serve").expect("there is a serve command");
    let flags = grammar.get_arguments().chain(serve.get_arguments());
    flags
        .filter_map(|flag| Some((flag.get_long().filter(|&name| name != "config")?.replace('-', "_"), flag)))
        .collect()
}

/// A config file, with all that it takes to read the file again.
#[derive(Debug)]
pub(crate) struct ConfigFile {
    pub path: PathBuf,
    grammar: clap::Command,
    arguments: Vec<OsString>,
    /// What the keys that name a game or a workload may be.
    names: Vec<(&'static str, Vec<&'static str>)>,
    /// The command line and the file together, as they were first read.
    pub matches: ArgMatches,
}

impl ConfigFile {
    /// Reads the file. Its settings become flags, after the `arguments` that were given.
    pub fn read(
        path: &Path,
        grammar: clap::Command,
        arguments: Vec<OsString>,
        names: Vec<(&'static str, Vec<&'static str>)>,
    ) -> Result<Self, Failure> {
        let mut file =
            Self { path: path.to_owned(), grammar, arguments, names, matches: ArgMatches::default() };
        file.matches = file.parse()?;
        Ok(file)
    }

    fn parse(&self) -> Result<ArgMatches, Failure> {
        let parse = |arguments: &[OsString]| {
            let matches = self.grammar.clone().try_get_matches_from(arguments);
            matches.map_err(|error| usage!("{}: {}", self.path.display(), gist(&error)))
        };
        let flags = flags(self, &parse(&self.arguments)?)?;
        parse(&[&self.arguments[..], &flags].concat())
    }

    /// The settings of `serve`, as they were first read.
    pub fn in_force(&self) -> InForce {
        InForce::new(&self.grammar, &self.matches)
    }

    /// The settings of `serve` that would be different if it started now.
    pub fn changed_keys(&self) -> Result<Vec<String>, Failure> {
        if self.path.exists() && !self.path.is_file() {
            return Err(failure!("{} is no regular file, so it is read only once", self.path.display()));
        }
        let now = InForce::new(&self.grammar, &self.parse()?);
        let pairs = now.0.into_iter().zip(self.in_force().0);
        Ok(pairs.filter(|(now, then)| now != then).map(|((key, _), _)| key).collect())
    }
}

/// The flags that `file` stands for, less those already `given` on the command line and those that its command lacks.
fn flags(file: &ConfigFile, given: &ArgMatches) -> Result<Vec<OsString>, Failure> {
    let (ConfigFile { path, grammar, names, .. }, name) = (file, file.path.display());
    let text = read_text(path).map_err(|error| usage!("cannot read the config file {name}: {error}"))?;
    // The line is not quoted, since a file given by mistake may hold a secret.
    let table = DeTable::parse(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let (line, column) =
            (before.matches('\n').count(), before.chars().rev().take_while(|&it| it != '\n').count());
        // Text that was pasted from a page often holds a space that looks like any other.
        let space =
            text.lines().nth(line).and_then(|it| it.chars().find(|it| it.is_whitespace() && !it.is_ascii()));
        let hint = space
            .map(|it| format!("; the line has a no-break or other special space, U+{:04X}", u32::from(it)));
        let (line, column, problem) = (line + 1, column + 1, error.message());
        usage!("{name}, line {line}, column {column}: not TOML: {problem}{}", hint.unwrap_or_default())
    })?;
    let (twins, (command, given)) = (twins(grammar), given.subcommand().expect("a command is required"));
    let command = grammar.find_subcommand(command).expect("the grammar has matched it");
    let takes =
        |flag: &Arg| flag.is_global_set() || command.get_arguments().any(|own| own.get_id() == flag.get_id());
    let mut flags = Vec::new();
    let mut entries = Vec::from_iter(table.get_ref().iter().map(|it| (Some(it.0.get_ref().as_ref()), it)));
    // The table [game] has the game's name, and the game's own settings.
    if let Some(game) = table.get_ref().get("game").and_then(|game| game.get_ref().as_table()) {
        entries.retain(|&(twin, _)| twin != Some("game"));
        entries.extend(game.iter().map(|it| ((it.0.get_ref() == "name").then_some("game"), it)));
    }
    for (twin, (key, value)) in entries {
        let line = text[..key.span().start].matches('\n').count() + 1;
        let at = |problem: String| usage!("{name}, line {line}: {problem}");
        let Some(key): Option<&str> = twin else {
            let value = match value.get_ref() {
                DeValue::Table(_) => Err("takes a value, not a table"),
                value => spell(value),
            };
            let value = value.map_err(|problem| at(format!("`{key}` {problem}")))?;
            flags.extend(
                command
                    .get_arguments()
                    .find(|it| it.get_id() == "set")
                    .map(|_| format!("--set={key}={value}").into()),
            );
            continue;
        };
        let Some((_, flag)) = twins.iter().find(|(twin, _)| twin == key) else {
            let nearest = nearest(key, twins.iter().map(|(twin, _)| twin.as_str()));
            return Err(at(format!("there is no setting {key:?}; the nearest is `{nearest}`")));
        };
        if let (Some((_, known)), Some(name)) =
            (names.iter().find(|(of, _)| *of == key), value.get_ref().as_str())
            && !known.contains(&name)
        {
            let nearest = nearest(name, known.iter().copied());
            return Err(at(format!("there is no {key} {name:?}; the nearest is `{nearest}`")));
        }
        let words = words(flag, value.get_ref()).map_err(|problem| at(format!("`{key}` {problem}")))?;
        let trial = ["tickmesh", "serve"].into_iter().chain(words.iter().map(String::as_str));
        grammar
            .clone()
            .try_get_matches_from(trial)
            .map_err(|error| at(format!("`{key}`: {}", gist(&error))))?;
        if takes(flag) && given.value_source(flag.get_id().as_str()) != Some(ValueSource::CommandLine) {
            flags.extend(words.into_iter().map(OsString::from));
        }
    }
    Ok(flags)
}

fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    known.max_by_key(|it| (strsim::jaro_winkler(it, &word.to_lowercase()) * 1e6) as u32).unwrap_or_default()
}

/// Clap's message without its usage text.
fn gist(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more information"));
    let lines: Vec<_> = lines.map(str::trim).filter(|line| !line.is_empty()).collect();
    lines.join(" ").trim_start_matches("error: ").to_owned()
}

fn has_value_name(flag: &Arg, names: &[&str]) -> bool {
    flag.get_value_names().is_some_and(|own| names.contains(&own[0].as_str()))
}

/// Whether the flag takes any text, so that its parser would not refuse a value of another type.
fn is_text(flag: &Arg) -> bool {
    has_value_name(flag, &["FILE", "DIR", "NAME", "SPEC", "ARG", "KEY=VALUE"])
}

fn words(flag: &Arg, value: &DeValue) -> Result<Vec<String>, &'static str> {
    let name = flag.get_long().unwrap_or_default();
    let word = |value: &DeValue| match value {
        DeValue::Boolean(_) if is_text(flag) => {
            Err("takes text in quotes, not true or false: to do without it, leave it out")
        }
        DeValue::Table(_) if !has_value_name(flag, &["RING"]) => Err("takes a value, not a table"),
        _ => Ok(format!("--{name}={}", spell(value)?)),
    };
    match (flag.get_action(), value) {
        (ArgAction::SetTrue, DeValue::Boolean(set)) => {
            Ok(set.then(|| format!("--{name}")).into_iter().collect())
        }
        (ArgAction::SetTrue, _) => Err("is true or false"),
        (ArgAction::Append, DeValue::Array(items)) => items.iter().map(|item| word(item.get_ref())).collect(),
        _ => Ok(vec![word(value)?]),
    }
}

fn spell(value: &DeValue) -> Result<String, &'static str> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).map_err(|_| "is too large")?.to_string()
        }
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Boolean(truth) => truth.to_string(),
        DeValue::Table(fields) => {
            let fields = fields
                .iter()
                .map(|(key, value)| Ok(format!("{}={}", key.get_ref(), spell(value.get_ref())?)));
            fields.collect::<Result<Vec<_>, &str>>()?.join(",")
        }
        DeValue::Array(_) => return Err("takes one value, not a list"),
        DeValue::Datetime(_) => return Err("is not a date: put the value in quotes"),
    })
}

/// Every setting, with its value if it has one.
#[derive(Clone, Debug)]
pub(crate) struct InForce(Vec<(String, Option<Value>)>);

impl InForce {
    fn new(grammar: &clap::Command, matches: &ArgMatches) -> Self {
        let matches = matches.subcommand_matches("serve").expect("the command is serve");
        let setting = |(key, flag): (String, &Arg)| {
            let value = |raw: &std::ffi::OsStr| {
                if is_text(flag) {
                    raw.to_string_lossy().as_ref().into()
                } else {
                    typed(&raw.to_string_lossy())
                }
            };
            let mut values = matches.get_raw(flag.get_id().as_str()).into_iter().flatten().map(value);
            let is_single = PER_IP_VERSION.contains(&key.as_str()) && values.clone().count() < 2;
            let is_list = matches!(flag.get_action(), ArgAction::Append) && !is_single;
            (key, if is_list { Some(Value::Array(values.collect())) } else { values.next() })
        };
        Self(twins(grammar).into_iter().map(setting).collect())
    }

    /// Fills in a setting whose default depends on the game, or on other settings.
    pub fn default_to(&mut self, key: &str, default: &str) {
        for (_, value) in self.0.iter_mut().filter(|(name, _)| name == key) {
            value.get_or_insert_with(|| typed(default));
        }
    }

    pub fn to_toml(&self) -> String {
        let line = |(key, value): &(String, Option<Value>)| match value {
            Some(value) => format!("{key} = {value}\n"),
            None => format!("# {key} is not set\n"),
        };
        self.0.iter().map(line).collect()
    }
}

fn typed(text: &str) -> Value {
    let fields = || {
        text.split(',').map(|field| field.split_once('=').map(|(key, value)| (key.to_owned(), typed(value))))
    };
    let plain =
        text.parse().ok().filter(|value: &Value| value.is_integer() || value.is_float() || value.is_bool());
    plain.or_else(|| fields().collect::<Option<Table>>().map(Value::Table)).unwrap_or_else(|| text.into())
}
