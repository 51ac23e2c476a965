use std::collections::BTreeMap;
use std::time::Duration;

use hostling::config::{Config, NonZeroDuration};
use serde::Deserialize;

use crate::folder::Folder;

#[derive(Debug, Deserialize)]
#[expect(dead_code, reason = "only the errors are looked at")]
struct Queue {
    workers: u32,
    timeout: Option<Duration>,
    every: Option<NonZeroDuration>,
    order: Option<Order>,
    pair: Option<(u8, u8)>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Oldest,
    Newest,
}

fn problems(folder: &Folder) -> Vec<String> {
    let config = folder.load(&[]).unwrap();
    let queues = config.section::<BTreeMap<String, Queue>>("queues");
    folder.problems(&queues.unwrap_err())
}

#[test]
fn an_unknown_key_names_its_file_and_the_nearest_key() {
    let folder = Folder::with_default("queues.mail.workers = 1");
    folder.write("local.toml", "queues.mail.timout = '1s'");
    assert_eq!(
        problems(&folder),
        ["local.toml: queues.mail.timout: unknown key; did you mean `timeout`?"]
    );
}

#[test]
fn every_problem_is_reported_once() {
    let folder = Folder::with_default(
        "[queues]\n\
         a = { workers = 'many', timeout = 30, every = '0s', order = 'oldst' }\n\
         b = { timeout = '-1s', workers = 1, pair = [1, 2, 3] }\n\
         'c d' = { }\n\
         e = { wokers = 1 }\n\
         f = [1]",
    );
    let problems = problems(&folder);
    let keys_and_messages: Vec<_> = problems
        .iter()
        .map(|problem| problem.strip_prefix("default.toml: queues.").unwrap())
        .collect();
    assert_eq!(
        keys_and_messages,
        [
            "a.every: must be longer than zero",
            "a.order: unknown value; did you mean `oldest`?",
            "a.timeout: a duration needs a unit, as in \"30s\", \"500ms\" or \"5m\"",
            "a.workers: expected a whole number from 0 to 4294967295, found text",
            "b.pair: the array is too long by 1",
            "b.timeout: a duration cannot be negative",
            "\"c d\": the key `workers` is missing",
            "e.wokers: unknown key; did you mean `workers`?",
            "f: expected a table, found an array",
        ]
    );
}

#[test]
fn a_check_of_ones_own_names_the_file() {
    let folder = Folder::with_default("a.b = 1");
    folder.write("local.toml", "a.b = 2");
    let error = folder.load(&[]).unwrap().error("a.b", "must be odd");
    assert_eq!(folder.problems(&error), ["local.toml: a.b: must be odd"]);
}

#[test]
fn a_syntax_error_gives_the_place_but_not_the_line() {
    for text in [
        "[store]\nurl = \"postgres://app:hunter2@db",
        "[store]\nurl = postgres://app:hunter2@db",
        "[store]\ntoken = hunter2",
        "[store]\ntoken = “hunter2”",
        "token = 'hunter2'\ntoken = 'hunter2'",
    ] {
        let folder = Folder::with_default(text);
        let problems = folder.problems(&folder.load(&[]).unwrap_err());
        assert!(problems[0].starts_with("default.toml:2:"), "{problems:?}");
        assert!(!problems[0].contains("hunter2"), "{problems:?}");
    }
}

/// A type whose error quotes the value, as many do.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Quoting;

impl TryFrom<String> for Quoting {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Err(format!("cannot use {text} or {text:?}"))
    }
}

#[test]
fn a_secret_is_hidden_in_an_array_a_table_or_a_variable_that_holds_one() {
    let folder = Folder::with_default(
        "api_keys = ['hunter2']
secrets.stripe = 'hunter2'",
    );
    let variables = [
        ("HOSTLING__TOKENS", "['hunter2']"),
        ("HOSTLING__DB", "{ password = 'hunter2' }"),
    ];
    let config = folder.load(&variables).unwrap();
    let array = |key| config.section::<Vec<Quoting>>(key).unwrap_err();
    let table = |key| {
        config
            .section::<BTreeMap<String, Quoting>>(key)
            .unwrap_err()
    };
    for error in [
        array("api_keys"),
        table("secrets"),
        array("tokens"),
        table("db"),
    ] {
        let text = error.to_string();
        assert!(text.ends_with("use <hidden> or \"<hidden>\""), "{text}");
    }
}

#[test]
fn secrets_stay_out_of_messages_and_debug_output() {
    let text = "api_token = 'hunter2\"'\nprimary = 'postgres://app:hunter2@db'\nname = 'plain'";
    let config: Config = text.parse().unwrap();
    let quoted = config.section::<BTreeMap<String, Quoting>>("").unwrap_err();
    let mistyped = config.section::<BTreeMap<String, u8>>("").unwrap_err();
    let unknown = config.section::<BTreeMap<String, Order>>("").unwrap_err();
    let printed = format!("{quoted} {mistyped} {unknown:?} {config:?}");
    assert!(!printed.contains("hunter2"), "{printed}");
    assert!(printed.contains("name: cannot use plain"), "{printed}");
}

#[test]
fn a_table_read_key_by_key_can_refuse_the_rest() {
    let config: Config = "Workers = 1\ntimout = '1s'".parse().unwrap();
    assert_eq!(
        config
            .allow_only(&["workers", "timeout"])
            .unwrap_err()
            .to_string(),
        "configuration: timout: unknown key; did you mean `timeout`?"
    );
}
