use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::folder::Folder;

#[test]
fn text_becomes_only_what_the_type_asks_for() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct App {
        agent: String,
        word: String,
        count: u8,
        ratio: f64,
        verbose: bool,
        wait: Duration,
        hosts: Vec<String>,
    }
    let config = Folder::with_default("").load(&[
        ("HOSTLING__APP__AGENT", "007"),
        ("HOSTLING__APP__WORD", "true"),
        ("HOSTLING__APP__COUNT", " 007 "),
        ("HOSTLING__APP__RATIO", "0.5"),
        ("HOSTLING__APP__VERBOSE", "True"),
        ("HOSTLING__APP__WAIT", "1m"),
        ("HOSTLING__APP__HOSTS", "['a', 'b']"),
    ]);
    let expected = App {
        agent: "007".into(),
        word: "true".into(),
        count: 7,
        ratio: 0.5,
        verbose: true,
        wait: Duration::from_secs(60),
        hosts: vec!["a".into(), "b".into()],
    };
    assert_eq!(config.unwrap().section::<App>("app").unwrap(), expected);
}

#[test]
fn variables_reach_keys_with_capitals_and_hyphens() {
    let folder = Folder::with_default("[my-job.data]\nCustomerId = 1\nbatch-size = 50");
    let config = folder.load(&[
        ("HOSTLING__MY_JOB__DATA__CUSTOMERID", "2"),
        ("HOSTLING__MY_JOB__DATA__BATCH_SIZE", "60"),
        ("HOSTLING__MY_JOB__DATA__REGION", "eu"),
        ("HOSTLING__MY_JOB__DATA__OrderId", "9"),
        ("HOSTLING__MY_JOB__ENV__API_MODE", "fast"),
    ]);
    assert_eq!(
        config.unwrap().section::<Value>("my-job").unwrap(),
        json!({
            "data": { "CustomerId": "2", "batch-size": "60", "region": "eu", "OrderId": "9" },
            "env": { "API_MODE": "fast" },
        })
    );
}

#[test]
fn a_variable_reaches_a_renamed_field_that_no_file_sets() {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct App {
        batch_size: u32,
    }
    let config = Folder::with_default("").load(&[("HOSTLING__MY_APP__BATCH_SIZE", "5")]);
    let app: App = config.unwrap().section("my-app").unwrap();
    assert_eq!(app.batch_size, 5);
}

#[test]
fn a_bad_value_is_blamed_on_its_variable() {
    let folder = Folder::with_default("app = { port = 80 }");
    let config = folder.load(&[("HOSTLING__APP__PORT", "70000")]).unwrap();
    let error = config.section::<BTreeMap<String, u16>>("app").unwrap_err();
    assert_eq!(
        error.to_string(),
        "HOSTLING__APP__PORT: app.port: expected a whole number from 0 to 65535"
    );
}

#[test]
fn ambiguous_and_malformed_names_are_refused() {
    let folder = Folder::with_default("t = { a-b = 1, a_b = 2 }");
    let variables = [("HOSTLING__T__A_B", "3"), ("HOSTLING__T__", "4")];
    assert_eq!(
        folder.problems(&folder.load(&variables).unwrap_err()),
        [
            "HOSTLING__T__: expected a name like HOSTLING__SECTION__KEY",
            "HOSTLING__T__A_B: could set `a-b` or `a_b`; spell that part exactly as the key",
        ]
    );
}
