//! Flattened structs and tagged enums, whose fields serde hides.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use hostling::config::Config;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

const HALF_A_MINUTE: Duration = Duration::from_secs(30);

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Limits {
    label: String,
    timeout: Duration,
    retries: u8,
    strict: bool,
    waits: Vec<Duration>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Flat<T> {
    name: Option<String>,
    #[serde(flatten)]
    rest: T,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Tagged {
    Off,
    Poll { every: Duration },
    Limited(Limits),
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Count(u32),
    Text(String),
    Poll { every: Duration },
}

fn read<T: DeserializeOwned>(table: &str) -> T {
    let config: Config = format!("s = {table}").parse().unwrap();
    config.section("s").unwrap()
}

fn problems<T: DeserializeOwned + Debug>(table: &str) -> Vec<String> {
    let config: Config = format!("s = {table}").parse().unwrap();
    let error = config.section::<T>("s").unwrap_err();
    let problems = error.problems().map(|it| it.replace("configuration: ", ""));
    problems.collect()
}

fn unknown_keys<T: DeserializeOwned + Debug>(table: &str) -> Vec<String> {
    let key = |problem: String| Some(problem.split_once(": unknown key")?.0.to_owned());
    let keys = problems::<T>(table).into_iter().map(key);
    keys.map(Option::unwrap).collect()
}

#[test]
fn text_becomes_what_its_own_field_asks_for() {
    let table =
        "{ label = '30s', timeout = '30s', retries = '3', strict = 'yes', waits = '[\"30s\"]' }";
    let expected = Limits {
        label: "30s".into(),
        timeout: HALF_A_MINUTE,
        retries: 3,
        strict: true,
        waits: vec![HALF_A_MINUTE],
    };
    assert_eq!(read::<Flat<Limits>>(table).rest, expected);
    assert_eq!(read::<Flat<Option<Limits>>>(table).rest.unwrap(), expected);
    let tagged = table.replace('{', "{ kind = 'limited',");
    assert_eq!(
        read::<Flat<Tagged>>(&tagged).rest,
        Tagged::Limited(expected)
    );
}

#[test]
fn enums_of_every_kind_read_durations() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "kind", content = "args")]
    enum Adjacent {
        Poll { every: Duration },
    }
    let every = HALF_A_MINUTE;
    let tagged: Vec<Tagged> = read("[{ kind = 'off' }, { kind = 'poll', every = '30s' }]");
    assert_eq!(tagged, [Tagged::Off, Tagged::Poll { every }]);
    let adjacent: Adjacent = read("{ kind = 'Poll', args.every = '30s' }");
    assert_eq!(adjacent, Adjacent::Poll { every });
    let untagged: Vec<Untagged> = read("['007', { every = '30s' }, 7]");
    let text = Untagged::Text("007".into());
    assert_eq!(
        untagged,
        [text, Untagged::Poll { every }, Untagged::Count(7)]
    );
}

#[test]
fn unknown_keys_are_refused() {
    let table = "{ name = 'a', retries = 1, timout = '1s', more = { a = 1, b = 2 } }";
    assert_eq!(unknown_keys::<Flat<Limits>>(table), ["s.more", "s.timout"]);
    let table = "[{ kind = 'poll', every = '1s' }, { kind = 'off', every = '1s' }]";
    assert_eq!(unknown_keys::<Vec<Tagged>>(table), ["s[1].every"]);
    let table = "{ every = '1s', evry = 2 }";
    assert_eq!(unknown_keys::<Untagged>(table), ["s.evry"]);
    let table = "{ a = { retries = 1, Strict = true } }";
    assert_eq!(
        unknown_keys::<Flat<BTreeMap<String, Limits>>>(table),
        ["s.a.Strict"]
    );
}

#[test]
fn a_flattened_map_takes_any_key() {
    let table = "{ name = 'a', b = '30s', c = { d = [{ e = 1 }] } }";
    let rest = read::<Flat<BTreeMap<String, serde_json::Value>>>(table).rest;
    let expected = serde_json::json!({ "b": "30s", "c": { "d": [{ "e": 1 }] } });
    assert_eq!(serde_json::json!(rest), expected);
}

#[test]
fn bad_text_is_blamed_on_its_key() {
    assert_eq!(
        problems::<Flat<Limits>>("{ label = '30', timeout = '30', retries = 'many', stict = 1 }"),
        [
            "s.retries: expected a whole number from 0 to 255, found text",
            "s.stict: unknown key; here a key must be spelt exactly as its field is",
            "s.timeout: a duration needs a unit, as in \"30s\", \"500ms\" or \"5m\"",
        ]
    );
}

#[test]
fn a_flattened_struct_for_the_whole_file_need_not_list_the_hosts_sections() {
    let config: Config = "retries = 2\n[log]\nlevel = 'warn'".parse().unwrap();
    assert_eq!(config.section::<Flat<Limits>>("").unwrap().rest.retries, 2);
}

#[test]
fn a_flattened_enum_takes_the_key_that_names_its_variant() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Source {
        File(String),
        Poll { every: Duration },
    }
    let file = Source::File("a".into());
    assert_eq!(read::<Flat<Source>>("{ file = 'a' }").rest, file);
    let every = HALF_A_MINUTE;
    let poll = read::<Flat<Source>>("{ poll.every = '30s' }").rest;
    assert_eq!(poll, Source::Poll { every });
    let table = "{ poll = { every = '30s', evry = 1 }, z = 1 }";
    assert_eq!(unknown_keys::<Flat<Source>>(table), ["s.poll.evry", "s.z"]);
}

#[test]
fn a_flattened_map_may_throw_its_values_away() {
    let rest = read::<Flat<BTreeMap<String, IgnoredAny>>>("{ a = 1, b = 'c' }").rest;
    assert_eq!(rest.len(), 2);
}

#[test]
fn a_large_flattened_map_does_not_hide_unknown_keys_beside_it() {
    let labels = String::from_iter((0..5000).map(|n| format!("k{n} = 1, ")));
    let table = format!("[{{ {labels} }}, {{ stict = true }}]");
    type Both = (Flat<BTreeMap<String, u8>>, Flat<Limits>);
    assert_eq!(unknown_keys::<Both>(&table), ["s[1].stict"]);
}

#[test]
fn text_goes_to_the_first_variant_that_it_fits() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(untagged)]
    enum Keep {
        Count(u32),
        For(Duration),
        All(bool),
    }
    let all: Vec<Keep> = read("['1', '30s', 'yes', '1']");
    let time = Keep::For(HALF_A_MINUTE);
    assert_eq!(all, [Keep::Count(1), time, Keep::All(true), Keep::Count(1)]);
}

#[test]
fn an_optional_struct_that_is_half_right_says_what_is_wrong() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Tls {
        cert: String,
        port: u16,
    }
    assert_eq!(read::<Flat<Option<Tls>>>("{ name = 'a' }").rest, None);
    assert_eq!(
        problems::<Flat<Option<Tls>>>("{ cert = 'a', prot = 1 }"),
        [
            "s: the group of keys with `cert` cannot be read: the key `port` is missing",
            "s.prot: unknown key; here a key must be spelt exactly as its field is",
        ]
    );
    assert_eq!(
        problems::<Flat<Option<Tls>>>("{ cert = 'a', port = 70000 }"),
        [
            "s: the group of keys with `cert` cannot be read: expected a whole number from 0 to 65535"
        ]
    );
}
