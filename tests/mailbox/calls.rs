use std::time::Duration;

use hostling::mailbox::{CallError, Reply};
use tokio::time::sleep;

use crate::support::{Do, hosted, run, secs, send_all, settle};

#[tokio::test(start_paused = true)]
async fn a_call_sees_the_state_that_earlier_messages_left() {
    let (_host, address, _) = hosted(8).await;
    send_all(&address, [Do::Note("a"), Do::Note("b")]).await;
    assert_eq!(address.call(Do::Count, Duration::MAX).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn a_call_times_out_and_its_handler_can_tell() {
    let (_host, address, journal) = hosted(8).await;
    address.send(Do::Sleep(10)).await.unwrap();
    let written = journal.clone();
    let ask = |reply: Reply<()>| {
        run(move |_| {
            written.write(&format!("abandoned={}", reply.is_abandoned()));
            reply.send(());
        })
    };
    assert_eq!(
        address.call(ask, secs(3)).await,
        Err(CallError::TimedOut(secs(3)))
    );
    journal.write("gave-up");
    sleep(secs(10)).await;
    assert_eq!(journal.take(), "gave-up@3 abandoned=true@10");
}

#[tokio::test(start_paused = true)]
async fn the_timeout_covers_the_wait_for_room() {
    let (_host, address, _) = hosted(1).await;
    send_all(&address, [Do::Sleep(10), Do::Sleep(10)]).await;
    assert_eq!(
        address.call(Do::Count, secs(3)).await,
        Err(CallError::TimedOut(secs(3)))
    );
    assert_eq!(address.call(Do::Count, secs(60)).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn a_reply_can_come_later() {
    let (_host, address, _) = hosted(8).await;
    let ask = |reply| run(|me| drop(me.send_after(Do::Count(reply), secs(5))));
    assert_eq!(address.call(ask, secs(6)).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_reply_fails_the_call_without_a_wait() {
    let (_host, address, _) = hosted(8).await;
    let ask = |reply: Reply<()>| run(|_| drop(reply));
    assert_eq!(address.call(ask, secs(60)).await, Err(CallError::NoReply));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_calls_itself_is_told_at_once() {
    let (_host, address, journal) = hosted(8).await;
    address.send(Do::CallSelf).await.unwrap();
    settle().await;
    assert_eq!(journal.take(), "Err(ToSelf)@0");
}
