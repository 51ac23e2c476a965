use std::future::pending;
use std::sync::Arc;

use hostling::mailbox::{Address, CallError, Mailbox, MailboxService};
use hostling::{Host, Result, async_trait, service_fn};
use tokio::time::sleep;

use crate::support::{Do, Journal, hosted, run, secs, send_all, settle};

#[tokio::test(start_paused = true)]
async fn shutdown_handles_what_was_accepted_or_due_and_nothing_later() {
    let (host, address, journal) = hosted(8).await;
    send_all(
        &address,
        [Do::Sleep(2), Do::Note("a"), Do::Sleep(3), Do::Note("b")],
    )
    .await;
    address.send_after(Do::Note("due"), secs(1));
    let later = address.send_after(Do::Note("later"), secs(4));
    sleep(secs(1)).await;
    host.stop().await.unwrap();
    assert_eq!(journal.take(), "a@2 b@5 due@5 terminate@5");
    assert_eq!(later.remaining(), None);
}

#[tokio::test(start_paused = true)]
async fn a_closed_mailbox_refuses_everything() {
    let (host, address, _) = hosted(8).await;
    host.stop().await.unwrap();
    let error = address.send(Do::Note("a")).await.unwrap_err();
    assert_eq!(
        (error.is_full(), error.to_string().as_str()),
        (false, "the mailbox is closed")
    );
    assert!(!address.try_send(Do::Note("a")).unwrap_err().is_full());
    assert_eq!(
        address.call(Do::Count, secs(1)).await,
        Err(CallError::Closed)
    );
    assert_eq!(address.send_after(Do::Note("a"), secs(1)).remaining(), None);
}

#[tokio::test(start_paused = true)]
async fn a_service_added_later_can_send_while_it_stops() {
    let (mut host, journal, mailbox) = (Host::new(), Journal::new(), Mailbox::new());
    let address = mailbox.address();
    host.add_hosted_service(mailbox.serve(journal.puppet()));
    host.add_hosted_service(service_fn("producer", |token| async move {
        token.cancelled().await;
        sleep(secs(1)).await;
        Ok(address.send(Do::Note("last-words")).await?)
    }));
    host.run_until(sleep(secs(1))).await.unwrap();
    assert_eq!(journal.take(), "init@0 last-words@2 terminate@2");
}

#[tokio::test(start_paused = true)]
async fn a_refused_send_to_itself_costs_no_other_message() {
    let (host, address, journal) = hosted(8).await;
    send_all(
        &address,
        [
            Do::Sleep(1),
            Do::Forward(vec![Do::Note("again")]),
            Do::Note("a"),
        ],
    )
    .await;
    host.stop().await.unwrap();
    assert_eq!(journal.take(), "a@1 terminate@1");
}

#[tokio::test(start_paused = true)]
async fn a_failure_while_draining_is_reported() {
    let (host, address, _) = hosted(8).await;
    send_all(&address, [Do::Sleep(1), Do::Fail]).await;
    let error = host.stop().await.unwrap_err().to_string();
    assert!(error.contains("told to fail"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_handler_past_the_deadline_is_aborted_and_its_callers_freed() {
    let (host, address, _) = hosted(8).await;
    address.send(Do::Sleep(1000)).await.unwrap();
    let (answer, stopped) = tokio::join!(biased; address.call(Do::Count, secs(500)), host.stop());
    assert!(stopped.unwrap_err().to_string().contains("Puppet"));
    assert_eq!(answer, Err(CallError::NoReply));
}

#[tokio::test(start_paused = true)]
async fn a_sender_waiting_on_a_dead_service_does_not_hold_up_shutdown() {
    let (mut host, journal) = (Host::new(), Journal::new());
    let mailbox = Mailbox::bounded(1).unwrap();
    let (address, written) = (mailbox.address(), journal.clone());
    host.add_hosted_service(mailbox.serve(Journal::new().puppet()))
        .ignore_failure();
    host.add_hosted_service(service_fn("producer", |_| async move {
        while address.send(Do::Fail).await.is_ok() {}
        written.write("refused");
        Ok(())
    }));
    host.run_until(sleep(secs(5))).await.unwrap();
    assert_eq!(journal.take(), "refused@5");
}

#[tokio::test(start_paused = true)]
async fn a_caller_waiting_on_a_dead_service_does_not_hold_up_shutdown() {
    let (mut host, journal, mailbox) = (Host::new(), Journal::new(), Mailbox::new());
    let (address, written) = (mailbox.address(), journal.clone());
    host.add_hosted_service(mailbox.serve(Journal::new().puppet()))
        .ignore_failure();
    host.add_hosted_service(service_fn("caller", |_| async move {
        address.send(Do::Fail).await?;
        written.write(&format!("{:?}", address.call(Do::Count, secs(500)).await));
        Ok(())
    }));
    host.run_until(sleep(secs(5))).await.unwrap();
    assert_eq!(journal.take(), "Err(NoReply)@5");
}

/// The log of a host that is stopped with `messages` waiting, and a timer due while it drains.
async fn log_of_shutdown(messages: impl IntoIterator<Item = Do>) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let logs = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(file.reopen().unwrap());
    let _guard = tracing::subscriber::set_default(logs.finish());
    let (host, address, _) = hosted(8).await;
    send_all(&address, messages).await;
    address.send_after(Do::Note("late"), secs(1));
    let _ = host.stop().await;
    std::fs::read_to_string(file).unwrap()
}

#[tokio::test(start_paused = true)]
async fn only_lost_messages_are_warned_of() {
    let clean = log_of_shutdown([Do::Sleep(2), Do::Note("a")]).await;
    assert!(!clean.contains("WARN"), "{clean}");
    let failed = log_of_shutdown([Do::Fail, Do::Note("a"), Do::Note("b")]).await;
    assert!(
        failed.contains(r#"unhandled messages service="Puppet" messages=2"#),
        "{failed}"
    );
}

#[tokio::test(start_paused = true)]
async fn dropping_the_host_frees_every_message() {
    let (host, address, _) = hosted(8).await;
    let tracked = Arc::new(());
    let holding_the_address = || {
        let held = (tracked.clone(), address.clone());
        run(move |_| drop(held))
    };
    send_all(&address, [Do::Sleep(1000), holding_the_address()]).await;
    address.send_after(holding_the_address(), secs(1000));
    settle().await;
    drop(host);
    settle().await;
    assert_eq!(Arc::strong_count(&tracked), 1);
    assert!(address.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_stop_during_init_abandons_it() {
    struct NeverReady;

    #[async_trait]
    impl MailboxService for NeverReady {
        type Message = ();

        async fn init(&mut self, _: &Address<()>) -> Result<()> {
            pending().await
        }

        async fn handle(&mut self, (): (), _: &Address<()>) -> Result<()> {
            panic!("handled a message without having started")
        }

        async fn terminate(&mut self) -> Result<()> {
            panic!("terminated without having started")
        }
    }

    let (mut host, mailbox) = (Host::new(), Mailbox::new());
    let address = mailbox.address();
    address.send(()).await.unwrap();
    host.add_hosted_service(mailbox.serve(NeverReady));
    host.run_until(sleep(secs(1))).await.unwrap();
    assert!(address.is_closed());
}
