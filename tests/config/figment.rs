//! Configuration from a user's own figment.

use std::time::Duration;

use hostling::config::figment::providers::{self, Format, Serialized};
use hostling::config::figment::value::{Dict, Map};
use hostling::config::figment::{self, Figment, Metadata, Profile, Provider};
use hostling::config::{Config, ConfigError, Json};
use serde::Deserialize;

use crate::folder::Folder;

#[derive(Debug, PartialEq, Deserialize)]
struct Mail {
    port: u16,
    poll_every: Duration,
    password: Option<String>,
}

const APPSETTINGS: &str = r#"{
  "Logging": { "LogLevel": { "Default": "Information" } },
  "Mail": { "Port": 25, "PollEvery": "00:01:30", "Password": null }
}"#;

const MAIL: Mail = Mail {
    port: 25,
    poll_every: Duration::from_secs(90),
    password: None,
};

fn appsettings(text: &str) -> (Folder, Result<Config, ConfigError>) {
    let folder = Folder::with_default("");
    folder.write("appsettings.json", text);
    let path = folder.path().join("appsettings.json");
    let config = Config::from_figment(move || Figment::from(Json::file_exact(&path)));
    (folder, config)
}

#[test]
fn appsettings_read_the_same_however_they_were_saved() {
    let commented = APPSETTINGS.replace("null }", "null, /* a\nb */ }, // c");
    let from_windows = format!("\u{feff}{}", APPSETTINGS.replace('\n', "\r\n"));
    for text in [APPSETTINGS, &commented, &from_windows] {
        let (folder, config) = appsettings(text);
        let config = config.unwrap();
        assert_eq!(config.section::<Mail>("mail").unwrap(), MAIL);
        assert_eq!(config.files(), [folder.path().join("appsettings.json")]);
        assert_eq!(config.folder(), Some(folder.path()));
    }
}

#[test]
fn figments_own_providers_give_numbers_of_every_kind() {
    let config = Config::from_figment(|| {
        Figment::from(providers::Json::string(APPSETTINGS))
            .merge(Serialized::default("all", (u64::MAX, -1_i8, 0.5_f32, 0_u8)))
    });
    let config = config.unwrap();
    assert_eq!(config.section::<Mail>("mail").unwrap(), MAIL);
    let all: (u64, i32, f64, Duration) = config.section("all").unwrap();
    assert_eq!(all, (u64::MAX, -1, 0.5, Duration::ZERO));
}

struct Vault(figment::Result<&'static str>);

impl Provider for Vault {
    fn metadata(&self) -> Metadata {
        Metadata::named("the vault")
    }

    fn data(&self) -> figment::Result<Map<Profile, Dict>> {
        Serialized::default("Mail.Port", self.0.clone()?).data()
    }
}

#[test]
fn each_problem_names_its_provider_and_key() {
    let config = Config::from_figment(|| {
        Figment::from(Json::string(r#"{ "Mail": { "PolEvery": "1s" } }"#))
            .merge(Vault(Ok("hunter2")))
    });
    let error = config.unwrap().section::<Mail>("mail").unwrap_err();
    let expected = [
        "JSON source string: Mail.PolEvery: unknown key; did you mean `poll_every`?",
        "the vault: Mail.Port: expected a whole number from 0 to 65535, found text",
    ];
    assert_eq!(Vec::from_iter(error.problems()), expected);
}

#[test]
fn a_provider_that_fails_is_named_without_quoting_its_source() {
    use serde::de::{Error, Unexpected};
    let excerpt = "parse error at line 2\n  |\n2 | password = hunter2\n  |    ^\nbad string";
    let wrong_type = figment::Error::invalid_type(Unexpected::Str("hunter2"), &"a map");
    for (error, expected) in [
        (excerpt.into(), "parse error at line 2: bad string"),
        (wrong_type, "expected a map"),
    ] {
        let error = Config::from_figment(move || Figment::from(Vault(Err(error.clone()))));
        let expected = format!("the vault: {expected}");
        assert_eq!(error.unwrap_err().to_string(), expected);
    }
}

#[test]
fn bad_json_is_refused_with_its_file_and_line() {
    for (text, expected) in [
        ("{ /* a\nb */\n\"key\": hunter2 }", "line 3 column 8"),
        ("{\n\"key\": /hunter2 }", "line 2 column 8"),
        ("\"hunter2\"", "expected an object"),
    ] {
        let error = appsettings(text).1.unwrap_err().to_string();
        assert!(error.contains("appsettings.json: "), "{error}");
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}
