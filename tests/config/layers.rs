use std::collections::BTreeMap;

use hostling::config::Config;

use crate::folder::Folder;

fn table(config: &Config) -> Vec<String> {
    let values: BTreeMap<String, String> = config.section("t").unwrap();
    values.into_values().collect()
}

#[test]
fn each_layer_overrides_the_one_before_key_by_key() {
    let folder = Folder::with_default("t = { a = 'default', b = '', c = '', d = '' }");
    folder.write("staging.toml", "t = { b = 'profile', c = '', d = '' }");
    folder.write("other.toml", "t = { a = 'unused' }");
    folder.write("local.toml", "t = { c = 'local', d = '' }");
    let variables = [("HOSTLING_ENV", "Staging"), ("HOSTLING__T__D", "variable")];
    let config = folder.load(&variables).unwrap();
    assert_eq!(table(&config), ["default", "profile", "local", "variable"]);
}

#[test]
fn an_array_is_replaced_whole() {
    let folder = Folder::with_default("list = [1, 2, 3]");
    folder.write("local.toml", "list = [4]");
    let list: Vec<u8> = folder.load(&[]).unwrap().section("list").unwrap();
    assert_eq!(list, [4]);
}

#[test]
fn a_single_file_has_no_neighbours_but_takes_variables() {
    let folder = Folder::with_default("t = { a = 'file', b = '' }");
    folder.write("local.toml", "t = { a = 'local' }");
    let variables = [("HOSTLING_ENV", "absent"), ("HOSTLING__T__B", "variable")];
    let config = Config::load_in(folder.path().join("default.toml"), variables).unwrap();
    assert_eq!(table(&config), ["file", "variable"]);
    assert_eq!(config.folder(), Some(folder.path()));
}

#[test]
fn a_missing_named_file_is_refused() {
    let folder = Folder::with_default("");
    folder.write("production.toml", "");
    let error = Config::load(folder.path().join("app.toml")).unwrap_err();
    assert_eq!(
        folder.problems(&error),
        ["app.toml: no such file or folder"]
    );

    let error = folder.load(&[("HOSTLING_ENV", "prod")]).unwrap_err();
    assert_eq!(
        folder.problems(&error),
        [
            "prod.toml: HOSTLING_ENV names this file, but it does not exist; \
          did you mean `production`?"
        ]
    );
}

#[test]
fn a_folder_without_a_default_file_is_refused() {
    let empty = tempfile::tempdir().unwrap();
    let error = Config::load(empty.path()).unwrap_err().to_string();
    assert!(error.contains("default.toml: no such file"), "{error}");
}

#[test]
fn reload_reads_afresh_and_leaves_the_old_values_alone() {
    let folder = Folder::with_default("t = { a = 'old' }");
    let old = folder.load(&[("HOSTLING__T__B", "variable")]).unwrap();
    folder.write("local.toml", "t = { a = 'new' }");
    assert_eq!(table(&old.reload().unwrap()), ["new", "variable"]);
    folder.write("local.toml", "t = {");
    assert!(old.reload().is_err());
    assert_eq!(table(&old), ["old", "variable"]);
}

#[test]
fn entries_come_in_the_order_first_written() {
    let folder = Folder::with_default("[s.zebra]\n[s.'a.b']\nn = 1\n[s.mouse]");
    folder.write("local.toml", "[s.ant]\n[s.zebra]");
    let entries = folder.load(&[]).unwrap().entries("s").unwrap();
    let names: Vec<_> = entries.iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["zebra", "a.b", "mouse", "ant"]);
    assert_eq!(entries[1].1.section::<u8>("n").unwrap(), 1);
}

#[test]
fn a_bom_crlf_and_accents_change_nothing() {
    let folder = Folder::with_default("\u{feff}[t]\r\n'é' = 'café'\r\nb = '''x\r\ny'''\r\n");
    assert_eq!(table(&folder.load(&[]).unwrap()), ["x\ny", "café"]);
}

#[test]
fn another_encoding_is_named_as_the_cause() {
    let folder = Folder::with_default(b"a = 1\nb = 'caf\xe9'");
    assert_eq!(
        folder.problems(&folder.load(&[]).unwrap_err()),
        ["default.toml:2: not UTF-8 text; save the file with the UTF-8 encoding"]
    );
}

#[test]
fn endless_nesting_is_refused() {
    for deep in [
        format!("a = {}", "[".repeat(100_000)),
        format!("a = {}", "{ a = ".repeat(100_000)),
        format!("{}a = 1", "a.".repeat(100_000)),
        format!("[{}a]", "a.".repeat(100_000)),
    ] {
        assert!(deep.parse::<Config>().is_err());
    }
}

#[test]
fn the_files_that_were_read_and_those_that_were_not_are_listed() {
    let folder = Folder::with_default("");
    for name in ["staging.toml", "jobs.toml", "Extra.TOML", "notes.txt"] {
        folder.write(name, "");
    }
    let path = |name| folder.path().join(name);
    let config = folder.load(&[("HOSTLING_ENV", "staging")]).unwrap();
    folder.write("local.toml", "");
    assert_eq!(config.files(), ["default.toml", "staging.toml"].map(path));
    assert_eq!(config.unread_files(), ["Extra.TOML", "jobs.toml"].map(path));
    assert_eq!(config.reload().unwrap().files()[2], path("local.toml"));

    let single = Config::load_in(path("jobs.toml"), [("", ""); 0]).unwrap();
    assert_eq!(single.files(), [path("jobs.toml")]);
    assert!(single.unread_files().is_empty());
}
