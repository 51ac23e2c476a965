//! The `[dashboard]` section.

use hostling::Host;
use hostling::config::{Config, ConfigError};
use hostling_dashboard::Dashboard;

use crate::support::TOKEN;

fn read(section: &str) -> Result<Option<Dashboard>, ConfigError> {
    Dashboard::from_config(&format!("[dashboard]\n{section}").parse().unwrap())
}

#[test]
fn it_is_off_without_an_address() {
    let nothing = Dashboard::from_config(&Config::default());
    assert!(nothing.unwrap().is_none());
    assert!(read("read_only = true").unwrap().is_none());
    for listen in ["127.0.0.1:9190", " localhost:80 ", "[::1]:0"] {
        assert!(read(&format!("listen = '{listen}'")).unwrap().is_some());
    }
}

#[test]
fn a_bad_setting_is_named_and_a_token_never_shown() {
    let both = format!("listen = 'localhost:1'\ntoken = '{TOKEN}'\ntoken_file = 'token'");
    for (section, words) in [
        ("listen = 9190", "dashboard.listen"),
        ("listen = ':9190'", "a host and a port"),
        ("listen = 'http://localhost:9190'", "a host and a port"),
        ("listen = 'localhost:99999'", "a host and a port"),
        ("token = 'hunter2'", "this one has 7"),
        ("port = 9190", "port"),
        (&both, "not both"),
    ] {
        let error = read(section).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert!(!error.contains("hunter2") && !error.contains(TOKEN));
    }
    let dashboard = read(&format!("listen = 'localhost:1'\ntoken = '{TOKEN}'"));
    assert!(!format!("{:?}", dashboard.unwrap()).contains(TOKEN));
}

#[tokio::test]
async fn a_relative_token_file_is_beside_the_configuration_and_made_at_start() {
    let folder = tempfile::tempdir().unwrap();
    let text = "[dashboard]\nlisten = '127.0.0.1:0'\ntoken_file = 'token'";
    std::fs::write(folder.path().join("default.toml"), text).unwrap();
    let mut host = Host::from_config(folder.path()).unwrap();
    host.add_hosted_service(Dashboard::from_config(&host.config()).unwrap().unwrap());
    assert!(!folder.path().join("token").exists());
    host.start().await.unwrap();
    assert!(folder.path().join("token").exists());
}
