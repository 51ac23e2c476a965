use hostling::mailbox::{Address, CallError, Mailbox, Reply};
use hostling::retry::Backoff;
use hostling::{Host, Restart, Strategy, Supervisor};
use tokio::time::sleep;

use crate::support::{Do, Journal, hosted, run, secs, send_all, settle};

fn after_five_seconds() -> Restart {
    Restart::on_failure().backoff(Backoff::fixed(secs(5)))
}

async fn restartable(on_init: fn(&Address<Do>)) -> (Host, Address<Do>, Journal) {
    let (mut host, journal, mailbox) = (Host::new(), Journal::new(), Mailbox::new());
    let (address, written) = (mailbox.address(), journal.clone());
    let service = mailbox.factory(move || written.puppet().on_init(on_init));
    host.add_hosted_service(service)
        .restart(after_five_seconds());
    host.start().await.unwrap();
    (host, address, journal)
}

#[tokio::test(start_paused = true)]
async fn by_default_a_failure_stops_the_host_and_names_the_service() {
    let (host, address, journal) = hosted(8).await;
    send_all(&address, [Do::Fail, Do::Note("after")]).await;
    host.lifetime().stopping().await;
    let error = host.stop().await.unwrap_err().to_string();
    assert!(
        error.contains("Puppet") && error.contains("told to fail"),
        "{error}"
    );
    assert_eq!(journal.take(), "terminate@0");
    assert!(address.is_closed());
}

#[tokio::test(start_paused = true)]
async fn the_address_and_waiting_messages_outlive_an_error_and_a_panic() {
    let (_host, address, journal) = restartable(|_| {}).await;
    send_all(
        &address,
        [Do::Fail, Do::Note("a"), Do::Panic, Do::Note("b")],
    )
    .await;
    assert_eq!(
        address.call(Do::Count, secs(60)).await,
        Ok(2),
        "the state is fresh"
    );
    assert_eq!(journal.take(), "init@0 terminate@0 init@5 a@5 init@10 b@10");
}

#[tokio::test(start_paused = true)]
async fn a_caller_whose_handler_panics_does_not_wait() {
    let (_host, address, _) = restartable(|_| {}).await;
    let ask = |reply: Reply<()>| run(move |_| panic!("with {reply:?} in hand"));
    assert_eq!(address.call(ask, secs(1)).await, Err(CallError::NoReply));
}

#[tokio::test(start_paused = true)]
async fn timers_set_by_others_outlive_a_restart() {
    let (_host, address, journal) = restartable(|_| {}).await;
    address.send_after(Do::Note("during"), secs(2));
    address
        .send_interval(|| Do::Note("tick"), secs(10))
        .unwrap();
    address.send(Do::Panic).await.unwrap();
    sleep(secs(15)).await;
    assert_eq!(journal.take(), "init@0 init@5 during@5 tick@10");
}

#[tokio::test(start_paused = true)]
async fn a_restart_does_not_double_the_ticks_that_init_sets() {
    let tick = |me: &Address<Do>| drop(me.send_interval(|| Do::Note("tick"), secs(10)));
    let (_host, address, journal) = restartable(tick).await;
    address.send_after(Do::Panic, secs(17));
    sleep(secs(45)).await;
    assert_eq!(journal.take(), "init@0 tick@10 init@22 tick@32 tick@42");
}

#[tokio::test(start_paused = true)]
async fn a_restart_in_place_keeps_the_state() {
    let (mut host, mailbox) = (Host::new(), Mailbox::new());
    let address = mailbox.address();
    let service = mailbox.serve(Journal::new().puppet());
    host.add_hosted_service(service)
        .restart_in_place(after_five_seconds());
    host.start().await.unwrap();
    address.send(Do::Fail).await.unwrap();
    assert_eq!(address.call(Do::Count, secs(60)).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn addresses_outlive_a_supervisors_restart() {
    let mut group = Supervisor::new("group", Strategy::OneForAll);
    let [first, second] = ["first", "second"].map(|name| {
        let mailbox = Mailbox::new();
        let address = mailbox.address();
        group
            .add_hosted_service(mailbox.factory(|| Journal::new().puppet()))
            .name(name);
        address
    });
    let mut host = Host::new();
    host.add_hosted_service(group);
    host.start().await.unwrap();

    assert_eq!(second.call(Do::Count, secs(60)).await, Ok(1));
    first.send(Do::Panic).await.unwrap();
    assert_eq!(first.call(Do::Count, secs(60)).await, Ok(1));
    assert_eq!(second.call(Do::Count, secs(60)).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_stop_by_name_handles_the_backlog_and_keeps_later_messages() {
    let (host, address, journal) = restartable(|_| {}).await;
    send_all(&address, [Do::Sleep(2), Do::Note("backlog")]).await;
    host.services().stop("Puppet").await.unwrap();
    address.send(Do::Note("later")).await.unwrap();
    sleep(secs(8)).await;
    host.services().restart("Puppet").await.unwrap();
    settle().await;
    assert_eq!(
        journal.take(),
        "init@0 backlog@2 terminate@2 init@10 later@10"
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_that_messages_itself_for_ever_can_be_stopped_by_name() {
    fn again(me: &Address<Do>) {
        me.send_after(run(again), secs(0));
    }
    let (host, _, journal) = restartable(again).await;
    host.services().stop("Puppet").await.unwrap();
    assert_eq!(journal.take(), "init@0 terminate@0");
}

#[tokio::test(start_paused = true)]
async fn removing_the_service_closes_its_mailbox() {
    let (host, address, _) = restartable(|_| {}).await;
    let timer = address.send_after(Do::Note("late"), secs(60));
    host.services().remove("Puppet").await.unwrap();
    assert_eq!(
        address.call(Do::Count, secs(60)).await,
        Err(CallError::Closed)
    );
    assert_eq!(timer.remaining(), None);
}
