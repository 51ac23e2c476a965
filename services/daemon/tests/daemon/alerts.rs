//! `[alerts]`, and the examples that come with it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use crate::harness::{Site, assert_in_order, postgres, shipped, until_exists};

const ALERTS: &str = "alerts.command = 'cat >> alerts'";

fn headlines(alerts: &[Value]) -> Vec<String> {
    let text = |alert: &Value, key| alert[key].as_str().unwrap().to_owned();
    Vec::from_iter(
        alerts
            .iter()
            .map(|it| text(it, "kind") + " " + &text(it, "status")),
    )
}

/// dkron-io/dkron 227.
#[test]
fn a_run_that_fails_for_good_is_announced_once_and_so_is_the_recovery() {
    let site = Site::new(&format!(
        "{ALERTS}\n[jobs.a]\ncommand = 'echo attempt $JOB_ATTEMPT; test -e mended'\n\
         retries = 1\nbackoff = '1ms'"
    ));
    let daemon = site.started();
    let run = || site.hostling(&["trigger", "a", "--wait"]);
    run().failure(1);
    let alert = &site.alerts(1)[0];
    let told = ["job", "error", "output"].map(|key| alert[key].as_str().unwrap());
    assert_eq!(told, ["a", "the command exited with code 1", "attempt 2\n"]);
    run().failure(1);
    site.write("mended", "");
    run().success();
    daemon.stop();
    assert_eq!(
        headlines(&site.alerts(2)),
        ["job-failed firing", "job-failed resolved"]
    );
}

#[test]
fn a_problem_that_lasts_is_announced_again() {
    let site = Site::new(&format!(
        "{ALERTS}\nalerts.repeat_after = '500ms'\njobs.a = {{ command = 'false', every = '100ms' }}"
    ));
    let _daemon = site.start();
    assert_eq!(headlines(&site.alerts(2))[..2], ["job-failed firing"; 2]);
}

fn assert_a_cluster_announces_each_once(url: impl FnOnce(&Site) -> String) {
    let (shared, job) = (
        Site::empty(),
        format!("job-{}", jiff::Timestamp::now().as_microsecond()),
    );
    let config = format!(
        "store.url = '{}'\ndefaults.cwd = '{}'\n{ALERTS}\n[jobs.{job}]\n\
         command = 'test -e mended'\nevery = '100ms'\nexpect_success_every = '1s'",
        url(&shared),
        shared.path("").display()
    );
    let sites = [Site::new(&config), Site::new(&config)];
    let daemons = sites.each_ref().map(Site::started);
    shared.alerts(2);
    // What has been announced outlasts the daemons that did so.
    daemons.into_iter().for_each(|daemon| drop(daemon.stop()));
    let daemons = sites.each_ref().map(Site::started);
    shared.write("mended", "");
    shared.alerts(4);
    daemons.into_iter().for_each(|daemon| drop(daemon.stop()));
    let mut announced = headlines(&shared.alerts(4));
    announced.sort();
    let expected = [
        "job-failed firing",
        "job-failed resolved",
        "job-overdue firing",
        "job-overdue resolved",
    ];
    assert_eq!(announced, expected);
}

#[test]
fn a_cluster_announces_each_once_on_sqlite() {
    assert_a_cluster_announces_each_once(|site| format!("sqlite:{}", site.path("db").display()));
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_cluster_announces_each_once_on_postgres() {
    assert_a_cluster_announces_each_once(|_| postgres());
}

#[test]
fn a_service_that_keeps_crashing_is_announced_and_so_is_its_recovery() {
    let site = Site::new(&format!(
        "{ALERTS}\n[services.web]\ncommand = 'echo no port; test -e mended || exit 3; {}'\n\
         restart = 'always'\nbackoff = '50ms'\nmax_backoff = '50ms'\nrestart_window = '2s'",
        until_exists("never")
    ));
    let daemon = site.start();
    let alert = &site.alerts(1)[0];
    assert_eq!(alert["summary"], "The service web keeps crashing");
    assert_in_order(&alert.to_string(), &["exited with code 3", "no port"]);
    site.write("mended", "");
    assert_eq!(
        headlines(&site.alerts(2)),
        ["service-failed firing", "service-failed resolved"]
    );
    daemon.stop();
}

#[test]
fn a_command_that_hangs_holds_up_no_job_and_is_tried_again() {
    let site = Site::new(&format!(
        "scheduler.max_concurrency = 1\n\
         alerts = {{ command = 'echo $$ > pid; {}', timeout = '1m' }}\n\
         jobs.bad = {{ command = 'false', after = '0s' }}\njobs.good.log = 'x'",
        until_exists("go") + "; false"
    ));
    let daemon = site.started();
    let alert = site.process("pid");
    site.hostling(&["trigger", "good", "--wait"]).success();
    assert!(alert.is_alive());
    daemon.reload(ALERTS);
    site.write("go", "");
    assert_eq!(site.alerts(1)[0]["job"], "bad");
}

#[test]
fn a_command_that_outlasts_its_timeout_is_ended() {
    let site = Site::new(
        "alerts = { command = 'sleep 600', timeout = '100ms' }\n\
         jobs.bad = { command = 'false', after = '0s' }",
    );
    site.start().wait_for("it took longer than 100ms");
}

#[test]
fn a_flood_is_cut_short_and_counted() {
    let jobs = (0..130).map(|n| format!("jobs.j{n} = {{ command = ['false'], after = '0s' }}\n"));
    let site = Site::new(&format!(
        "alerts.command = '{}; cat >> alerts'\n{}",
        until_exists("go"),
        String::from_iter(jobs)
    ));
    let daemon = site.start();
    daemon.wait_for_count("too many alerts are waiting", 29);
    site.write("go", "");
    let dropped = site
        .alerts(2)
        .iter()
        .map(|it| it["dropped"].as_u64().unwrap())
        .sum::<u64>();
    assert!(dropped >= 28, "{dropped}");
}

/// Passes connections on to a server, unless it is cut.
#[derive(Default)]
struct Relay {
    is_cut: AtomicBool,
    clients: Mutex<Vec<TcpStream>>,
}

impl Relay {
    fn serve(&self, listener: TcpListener, server: &str) -> io::Result<()> {
        for client in listener.incoming() {
            let (client, mut clients) = (client?, self.clients.lock().unwrap());
            if !self.is_cut.load(Ordering::SeqCst) {
                let server = TcpStream::connect(server)?;
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
                    thread::spawn(move || {
                        (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
                    });
                }
                clients.push(client);
            }
        }
        Ok(())
    }

    fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Ordering::SeqCst);
        for client in self.clients.lock().unwrap().drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_store_that_is_away_is_announced_and_so_is_its_return() {
    let (url, listener) = (postgres(), TcpListener::bind("127.0.0.1:0").unwrap());
    let server = url
        .rsplit('@')
        .next()
        .unwrap()
        .split('/')
        .next()
        .unwrap()
        .to_owned();
    let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
    let relay = Arc::new(Relay::default());
    let serving = relay.clone();
    thread::spawn(move || serving.serve(listener, &server));

    let site = Site::new(&format!(
        "store.url = '{url}'\n{ALERTS}\njobs.idle.log = 'x'"
    ));
    let _daemon = site.started();
    relay.set_cut(true);
    site.alerts(1);
    assert!(
        site.hostling(&["status"])
            .success()
            .contains("Its store is away")
    );
    relay.set_cut(false);
    assert_eq!(
        headlines(&site.alerts(2)),
        ["store-away firing", "store-away resolved"]
    );
}

fn site_with_example(script: &str, variables: &str) -> Site {
    Site::new(&format!(
        "alerts = {{ command = ['{}'], env = {{ {variables} }} }}\n\
         jobs.backup = {{ command = 'echo \"disk $(echo full)\"; false', after = '0s' }}",
        shipped(script).display()
    ))
}

#[test]
#[ignore = "needs curl: run scripts/test"]
fn the_webhook_example_posts_the_alert() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "WEBHOOK_URL = 'http://{}/secret'",
        listener.local_addr().unwrap()
    );
    let site = site_with_example("alerts/webhook.sh", &url);
    let server = thread::spawn(move || {
        let (mut client, mut request) = (listener.accept().unwrap().0, String::new());
        while !request.trim_end().ends_with("\"}") {
            let mut bytes = [0; 4096];
            let count = client.read(&mut bytes).unwrap();
            assert_ne!(count, 0, "{request}");
            request += &String::from_utf8_lossy(&bytes[..count]);
        }
        client
            .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
            .unwrap();
        request
    });
    let daemon = site.start();
    daemon.wait_for("alert sent");
    assert_in_order(
        &server.join().unwrap(),
        &["POST /secret", "application/json", "disk full"],
    );
    assert!(!daemon.stop().contains("secret"));
}

#[test]
#[ignore = "needs jq: run scripts/test"]
fn the_mail_example_writes_a_message() {
    let site = site_with_example(
        "alerts/mail.sh",
        "MAILTO = 'ops@example.com', SENDMAIL = 'tee mail'",
    );
    site.start().wait_for("alert sent");
    let parts = [
        "To: ops@example.com\nSubject: The job backup has failed\n",
        "\n\n",
        "code 1",
        "disk full",
    ];
    assert_in_order(&site.read("mail"), &parts);
}

#[test]
fn an_expectation_needs_someone_to_tell() {
    let site = Site::new("jobs.a = { log = 'x', expect_success_every = '1h' }");
    assert!(
        site.hostling(&["check"])
            .failure(2)
            .contains("no effect without [alerts]")
    );
}
