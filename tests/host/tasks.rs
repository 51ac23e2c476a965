//! Spawned work that is told and awaited at shutdown.

use std::future::pending;

use hostling::{FailureKind, Host, Phase, SpawnError, Tasks};
use tokio::time::sleep;

use crate::probe::{Log, failures, secs};

async fn started(log: &Log, tasks: &Tasks) -> Host {
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("db"));
    host.add_hosted_service(tasks.clone());
    host.add_hosted_service(log.hosted("web"));
    host.start().await.unwrap();
    log.take();
    host
}

#[tokio::test(start_paused = true)]
async fn tasks_are_told_at_their_turn_and_awaited() {
    let (log, tasks) = (Log::new(), Tasks::new());
    let host = started(&log, &tasks).await;
    let (notes, inner) = (log.clone(), tasks.clone());
    let task = |token: hostling::CancellationToken| async move {
        token.cancelled().await;
        notes.note(format!("{:?}", inner.spawn(|_| pending())));
        sleep(secs(3)).await;
        notes.note("done");
        Ok(())
    };
    tasks.spawn(task).unwrap();
    host.stop().await.unwrap();
    assert_eq!(log.take(), "web.stop Err(Stopped) done db.stop");
}

#[tokio::test(start_paused = true)]
async fn beyond_the_bound_spawn_is_refused_until_a_task_ends() {
    let tasks = Tasks::bounded(2);
    let _host = started(&Log::new(), &tasks).await;
    let spawn = || {
        tasks.spawn(|_| async {
            sleep(secs(1)).await;
            std::panic::resume_unwind(Box::new("boom"))
        })
    };
    let expected = [Ok(()), Ok(()), Err(SpawnError::Full)];
    assert_eq!([spawn(), spawn(), spawn()], expected);
    sleep(secs(2)).await;
    assert_eq!([spawn(), spawn(), spawn()], expected);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_ignores_its_token_is_aborted_at_the_deadline() {
    let (log, tasks) = (Log::new(), Tasks::new());
    let host = started(&log, &tasks).await;
    tasks.spawn(|_| pending()).unwrap();
    let error = host.stop().await.unwrap_err();
    let late = ("Tasks", Phase::Stop, FailureKind::Timeout);
    assert_eq!(failures(&error), [late]);
    assert_eq!(log.times("db.stop"), [25_000]);
    assert!(tasks.is_empty());
}

#[tokio::test(start_paused = true)]
async fn dropping_the_host_aborts_its_tasks_and_dropping_a_clone_does_not() {
    let tasks = Tasks::new();
    let host = started(&Log::new(), &tasks).await;
    tasks.clone().spawn(|_| pending()).unwrap();
    sleep(secs(1)).await;
    assert_eq!(tasks.len(), 1);
    drop(host);
    sleep(secs(1)).await;
    assert!(tasks.is_empty());
    assert_eq!(tasks.spawn(|_| pending()), Err(SpawnError::Stopped));
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_tasks_get_fresh_tokens_and_are_awaited_again() {
    let (log, tasks) = (Log::new(), Tasks::new());
    let host = started(&log, &tasks).await;
    host.services().restart("Tasks").await.unwrap();
    let spawned = tasks.spawn(|token| async move {
        token.cancelled().await;
        sleep(secs(2)).await;
        Ok(())
    });
    spawned.unwrap();
    sleep(secs(5)).await;
    host.stop().await.unwrap();
    assert_eq!(log.times("db.stop"), [7000]);
}

#[tokio::test]
async fn any_thread_can_spawn_once_the_service_has_started() {
    let (log, tasks) = (Log::new(), Tasks::new());
    let from_a_thread = || {
        let spawn = || tasks.spawn(|_| async { Ok(()) });
        std::thread::scope(|scope| scope.spawn(spawn).join().unwrap())
    };
    assert_eq!(from_a_thread(), Err(SpawnError::NoRuntime));
    let _host = started(&log, &tasks).await;
    assert_eq!(from_a_thread(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_clone_that_the_host_refuses_aborts_nothing() {
    let tasks = Tasks::new();
    let host = started(&Log::new(), &tasks).await;
    tasks.spawn(|_| pending()).unwrap();
    host.services().add(tasks.clone()).await.unwrap_err();
    sleep(secs(1)).await;
    tasks.spawn(|_| pending()).unwrap();
    assert_eq!(tasks.len(), 2);
}
