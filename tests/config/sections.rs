use std::collections::BTreeMap;
use std::time::Duration;

use hostling::config::Config;
use hostling::jiff::{Timestamp, civil};
use serde::Deserialize;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Worker {
    poll_every: Option<Duration>,
    waits: Vec<Duration>,
    mode: Mode,
    #[serde(alias = "threads")]
    count: u32,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    #[default]
    OneByOne,
    AllAtOnce,
    Batches {
        wait: Duration,
    },
}

fn config(text: &str) -> Config {
    text.parse().unwrap()
}

#[test]
fn plain_durations_read_human_text_wherever_they_are() {
    let config = config(
        "[a.b]\npoll_every = '1h 30m'\nwaits = ['1s', 00:00:30, 0, { secs = 2, nanos = 0 }]\n\
         mode = { batches = { wait = '1d' } }",
    );
    let expected = Worker {
        poll_every: Some(Duration::from_secs(5400)),
        waits: [1, 30, 0, 2].map(Duration::from_secs).into(),
        mode: Mode::Batches {
            wait: Duration::from_secs(86_400),
        },
        count: 0,
    };
    assert_eq!(config.section::<Worker>("a.b").unwrap(), expected);
}

#[test]
fn an_enum_with_fields_can_be_written_as_text_as_in_a_variable() {
    let mode = config("mode = '{ batches = { wait = \"1s\" } }'").section::<Mode>("mode");
    let wait = Duration::from_secs(1);
    assert_eq!(mode.unwrap(), Mode::Batches { wait });
}

#[test]
fn an_absent_section_is_empty_or_none() {
    let config = Config::default();
    assert_eq!(config.section::<Worker>("w").unwrap(), Worker::default());
    assert_eq!(config.section::<Option<Worker>>("w").unwrap(), None);
    assert!(config.section::<Vec<Worker>>("w").unwrap().is_empty());
    assert_eq!(
        config.section::<u32>("w.count").unwrap_err().to_string(),
        "configuration: w.count: this key is missing"
    );
}

#[test]
fn case_hyphens_and_aliases_do_not_matter() {
    let config = config("[Worker]\nPoll-Every = ' 5S '\nmode = 'ALL_AT_ONCE'\nthreads = '3'");
    let worker: Worker = config.section("worker").unwrap();
    assert_eq!(worker.poll_every, Some(Duration::from_secs(5)));
    assert_eq!((worker.mode, worker.count), (Mode::AllAtOnce, 3));
}

#[test]
fn two_spellings_of_one_key_are_refused() {
    let twice = config("w = { poll-every = '1s', poll_every = '2s' }");
    let error = twice.section::<Worker>("w").unwrap_err().to_string();
    assert!(error.contains("two spellings"), "{error}");
    let error = config("[w]\n[W]").section::<Worker>("w").unwrap_err();
    assert!(error.to_string().contains("also spelt"), "{error}");
}

#[test]
fn dates_read_the_same_with_or_without_quotes() {
    let config = config("a = 2030-01-01 09:00:00Z\nb = '2030-01-01T09:00Z'\nc = 2030-01-01T09:00");
    let instant = |key| config.section::<Timestamp>(key).unwrap();
    assert_eq!(instant("a"), instant("b"));
    let local: civil::DateTime = config.section("c").unwrap();
    assert_eq!(local, civil::date(2030, 1, 1).at(9, 0, 0, 0));
}

#[test]
fn a_struct_for_the_whole_file_need_not_list_the_hosts_sections() {
    #[derive(Deserialize)]
    struct Settings {
        ports: BTreeMap<u16, String>,
    }
    let config = config("[host]\n[log]\n[ports]\n80 = 'web'");
    assert_eq!(config.section::<Settings>("").unwrap().ports[&80], "web");
}

#[test]
fn a_section_under_something_that_is_no_table_is_not_taken_for_absent() {
    let error = config("a = 5").section::<Worker>("a.b").unwrap_err();
    assert_eq!(error.to_string(), "configuration: a: expected a table");
}

#[test]
fn a_struct_with_a_flattened_field_can_still_refuse_unknown_keys() {
    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Outer {
        #[serde(flatten)]
        worker: Worker,
    }
    let outer: Outer = config("w.count = 2").section("w").unwrap();
    assert_eq!(outer.worker.count, 2);
    let error = config("w.cuont = 2").section::<Outer>("w").unwrap_err();
    assert_eq!(error.to_string(), "configuration: w: unknown field `cuont`");
}
