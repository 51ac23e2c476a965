use hostling::mailbox::{Address, Mailbox, MailboxService};
use hostling::{Host, Result, async_trait};
use tokio::time::{sleep, timeout};

use crate::support::{Do, Journal, hosted, run, secs, send_all, settle};

#[tokio::test(start_paused = true)]
async fn messages_sent_before_the_start_are_handled_in_order_after_init() {
    let (mut host, journal, mailbox) = (Host::new(), Journal::new(), Mailbox::new());
    send_all(
        &mailbox.address(),
        [Do::Note("a"), Do::Sleep(1), Do::Note("b")],
    )
    .await;
    host.add_hosted_service(mailbox.serve(journal.puppet()));
    host.run_until(sleep(secs(5))).await.unwrap();
    assert_eq!(journal.take(), "init@0 a@0 b@1 terminate@5");
}

#[tokio::test(start_paused = true)]
async fn a_full_mailbox_makes_senders_wait_in_line() {
    let (_host, address, journal) = hosted(1).await;
    send_all(&address, [Do::Sleep(5), Do::Sleep(5)]).await;
    let sender = async |name| {
        address.send(Do::Note(name)).await.unwrap();
        journal.write("sent");
    };
    tokio::join!(biased; sender("a"), sender("b"));
    settle().await;
    assert_eq!(journal.take(), "sent@5 a@10 sent@10 b@10");
}

#[tokio::test(start_paused = true)]
async fn try_send_gives_the_message_back_when_full() {
    let (_host, address, _) = hosted(1).await;
    send_all(&address, [Do::Sleep(5), Do::Sleep(5)]).await;
    let error = address.try_send(Do::Note("a")).unwrap_err();
    assert!(error.is_full());
    assert_eq!(error.to_string(), "the mailbox is full");
    assert!(matches!(error.into_message(), Do::Note("a")));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_send_delivers_nothing_and_keeps_no_room() {
    let (_host, address, journal) = hosted(1).await;
    send_all(&address, [Do::Sleep(5), Do::Note("a")]).await;
    timeout(secs(1), address.send(Do::Note("dropped")))
        .await
        .unwrap_err();
    address.send(Do::Note("b")).await.unwrap();
    settle().await;
    assert_eq!(journal.take(), "a@5 b@5");
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_messages_itself_never_waits_for_room() {
    let (_host, address, journal) = hosted(1).await;
    let notes = vec![Do::Note("a"), Do::Note("b"), Do::Note("c")];
    let outside_clone = address.clone();
    let through_a_clone = run(move |_| {
        outside_clone.try_send(Do::Note("d")).unwrap();
        outside_clone.try_send(Do::Note("e")).unwrap();
    });
    send_all(&address, [Do::Forward(notes)]).await;
    settle().await;
    send_all(&address, [through_a_clone]).await;
    settle().await;
    assert_eq!(journal.take(), "a@0 b@0 c@0 d@0 e@0");

    address.try_send(Do::Note("f")).unwrap();
    assert!(
        address.try_send(Do::Note("g")).is_err(),
        "the capacity has grown"
    );
}

#[tokio::test(start_paused = true)]
async fn a_handler_is_an_ordinary_sender_to_other_mailboxes() {
    let (_host, address, journal) = hosted(1).await;
    let other = Mailbox::bounded(1).unwrap();
    let (to_other, written) = (other.address(), journal.clone());
    let flood = run(move |_| {
        to_other.try_send(()).unwrap();
        written.write(&to_other.try_send(()).unwrap_err().to_string());
    });
    address.send(flood).await.unwrap();
    settle().await;
    assert_eq!(journal.take(), "the mailbox is full@0");
}

#[tokio::test]
async fn a_service_that_messages_itself_for_ever_starves_nothing() {
    fn again(me: &Address<Do>) {
        let _ = me.try_send(run(again));
    }
    let (host, address, journal) = hosted(1).await;
    address.send(run(again)).await.unwrap();
    address.send_after(Do::Note("timer"), secs(0));
    address.call(Do::Count, secs(600)).await.unwrap();
    assert!(journal.take().starts_with("timer@"));
    host.stop().await.unwrap();
}

#[tokio::test]
async fn a_plain_thread_can_send_and_set_timers() {
    let _watchdog = crate::watchdog::start();
    let (_host, address, _) = hosted(1).await;
    let (sent, received) = tokio::sync::oneshot::channel();
    let from_thread = address.clone();
    std::thread::spawn(move || {
        from_thread.try_send(Do::Note("a")).unwrap();
        from_thread.send_after(run(|_| sent.send(()).unwrap()), secs(1) / 100);
    });
    received.await.unwrap();
    assert_eq!(address.call(Do::Count, secs(600)).await, Ok(3));
}

#[test]
fn a_capacity_may_be_huge_but_not_zero() {
    let error = Mailbox::<()>::bounded(0).unwrap_err();
    assert_eq!(
        error.to_string(),
        "a mailbox's capacity must be more than zero"
    );
    let huge = Mailbox::bounded(usize::MAX).unwrap();
    huge.address().try_send(()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn services_that_fill_each_others_mailboxes_go_on() {
    for count in [2, 3] {
        let ring = futures_util::future::join_all((0..count).map(|_| hosted(1))).await;
        for (place, (_, address, _)) in ring.iter().enumerate() {
            let next = ring[(place + 1) % count].1.clone();
            let notes = ["a", "b", "c"].map(Do::Note).into();
            send_all(address, [Do::Sleep(1), Do::Pass(next, notes)]).await;
        }
        sleep(secs(2)).await;
        for (_, _, journal) in &ring {
            assert_eq!(journal.take(), "a@1 b@1 c@1");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_does_not_wait_for_room_in_the_mailbox_of_its_caller() {
    for (call_at, send_at) in [(1, 2), (2, 1)] {
        let ((_one, caller, journal), (_other, called, _)) = (hosted(1).await, hosted(1).await);
        let notes = ["a", "b"].map(Do::Note).into();
        send_all(
            &called,
            [Do::Sleep(send_at), Do::Pass(caller.clone(), notes)],
        )
        .await;
        send_all(&caller, [Do::Sleep(call_at), Do::Call(called)]).await;
        sleep(secs(3)).await;
        assert_eq!(journal.take(), "Ok(3)@2 a@2 b@2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_waits_for_room_in_a_mailbox_that_is_only_slow() {
    let ((_one, fast, sent), (_other, slow, _)) = (hosted(1).await, hosted(1).await);
    let work = [5, 5, 5].map(Do::Sleep).into();
    send_all(&fast, [Do::Pass(slow, work), Do::Note("sent")]).await;
    sleep(secs(20)).await;
    assert_eq!(sent.take(), "sent@5");
}

#[tokio::test(start_paused = true)]
async fn a_start_does_not_wait_for_room_in_the_mailbox_of_a_later_service() {
    struct Early(Address<Do>);

    #[async_trait]
    impl MailboxService for Early {
        type Message = ();

        async fn init(&mut self, _: &Address<()>) -> Result {
            send_all(&self.0, ["a", "b", "c"].map(Do::Note)).await;
            Ok(())
        }

        async fn handle(&mut self, (): (), _: &Address<()>) -> Result {
            Ok(())
        }
    }

    let (mut host, journal, later) = (Host::new(), Journal::new(), Mailbox::bounded(1).unwrap());
    host.add_hosted_service(Mailbox::new().serve(Early(later.address())));
    host.add_hosted_service(later.serve(journal.puppet()));
    timeout(secs(60), host.start()).await.unwrap().unwrap();
    settle().await;
    assert_eq!(journal.take(), "init@0 a@0 b@0 c@0");
}
