//! Watching and reloading configuration.

use anyhow::ensure;
use futures_util::FutureExt;
use hostling::Host;
use hostling::config::figment::{Figment, providers::Format};
use hostling::config::{Config, Json};
use serde::Deserialize;
use tempfile::NamedTempFile;

#[derive(Debug, Deserialize)]
struct Limits {
    batch: u32,
}

fn configured(text: &str) -> (Host, NamedTempFile) {
    let file = NamedTempFile::with_suffix(".toml").unwrap();
    std::fs::write(&file, text).unwrap();
    (Host::from_config(file.path()).unwrap(), file)
}

#[tokio::test]
async fn a_watched_section_follows_the_file_and_announces_only_its_own_changes() {
    let (host, file) = configured("[limits]\nbatch = 1");
    let mut limits = host.reloader().watch::<Limits>("limits").unwrap();
    std::fs::write(&file, "[limits]\nbatch = 1\n[other]\nkey = 1").unwrap();
    host.reloader().reload().await.unwrap();
    assert!(limits.changed().now_or_never().is_none());

    std::fs::write(&file, "[limits]\nbatch = 2").unwrap();
    assert_eq!(limits.get().batch, 1);
    host.reloader().reload().await.unwrap();
    assert_eq!(limits.changed().now_or_never().unwrap().batch, 2);
    assert_eq!(host.config().section::<u32>("limits.batch").unwrap(), 2);
}

#[tokio::test]
async fn a_bad_file_or_any_refusal_leaves_every_old_value_in_force() {
    let (host, file) = configured("[limits]\nbatch = 1");
    let limits = host.reloader().watch::<Limits>("limits").unwrap();
    let guard = host.reloader().watch_with(|config| {
        let batch: u32 = config.section("limits.batch")?;
        ensure!(batch < 100, "too large");
        assert_ne!(batch, 13);
        Ok(())
    });
    for (text, why) in [
        ("[limits", "toml"),
        ("[limits]\nbatch = 'many'", "limits.batch"),
        ("[limits]\nbatch = 100", "too large"),
        ("[limits]\nbatch = 13", "panicked"),
    ] {
        std::fs::write(&file, text).unwrap();
        let error = host.reloader().reload().await.unwrap_err();
        assert!(format!("{error:#}").contains(why), "{error:#}");
        assert_eq!(limits.get().batch, 1);
        assert_eq!(host.config().section::<u32>("limits.batch").unwrap(), 1);
    }
    drop(guard);
    host.reloader().reload().await.unwrap();
    assert_eq!(limits.get().batch, 13);
}

#[test]
fn a_section_that_is_bad_from_the_start_is_refused() {
    let (host, _file) = configured("[limits]\nbach = 1");
    let error = host.reloader().watch::<Limits>("limits").unwrap_err();
    assert!(error.to_string().contains("batch"), "{error}");
}

#[tokio::test]
async fn a_figment_is_built_again_at_each_reload() {
    let file = NamedTempFile::new().unwrap();
    let write = |batch| {
        let host = r#""Host": { "ShutdownTimeout": "00:00:03" }"#;
        let text = format!(r#"{{ {host}, "Limits": {{ "Batch": {batch} }} }}"#);
        std::fs::write(&file, text).unwrap();
    };
    write(1);
    let path = file.path().to_owned();
    let config = Config::from_figment(move || Figment::from(Json::file_exact(&path)));
    let host = Host::with_config(config.unwrap()).unwrap();
    assert_eq!(host.lifetime().shutdown_timeout().as_secs(), 3);
    let mut limits = host.reloader().watch::<Limits>("limits").unwrap();
    write(2);
    host.reloader().reload().await.unwrap();
    assert_eq!(limits.changed().now_or_never().unwrap().batch, 2);
    write(-1);
    host.reloader().reload().await.unwrap_err();
    assert_eq!(limits.get().batch, 2);
}
