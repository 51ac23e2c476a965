use hostling::config::Config;
use hostling::scheduler::{JobSpec, Store};
use hostling::{Host, Result};

#[tokio::test]
async fn the_store_section_names_a_file_beside_the_configuration() -> Result {
    let folder = tempfile::tempdir()?;
    let text = "[store]\nurl = 'sqlite:jobs.db'\nlease = '5s'";
    std::fs::write(folder.path().join("default.toml"), text)?;
    let mut host = Host::from_config(folder.path())?;
    host.store(Store::from_config(&host.config())?)?;
    host.start().await?;
    assert!(folder.path().join("jobs.db").exists());
    Ok(host.stop().await?)
}

#[test]
fn no_store_section_means_memory_and_a_bad_one_names_its_key() -> Result {
    assert!(!Store::from_config(&Config::default())?.is_durable());
    for (text, key) in [
        ("store.url = 'jobs.db'", "store.url"),
        ("store = { url = 'memory', lease = '1ms' }", "store.lease"),
    ] {
        let error = Store::from_config(&text.parse()?).unwrap_err();
        assert!(error.to_string().contains(key), "{error}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_database_store_refuses_a_simulated_clock() -> Result {
    let folder = tempfile::tempdir()?;
    let mut host = Host::new();
    host.store(Store::open("sqlite:jobs.db")?.relative_to(folder.path()))?;
    host.simulate_clock("2030-01-01T00:00:00Z".parse()?);
    let job = JobSpec::new("a", |_| async { Ok(()) });
    for error in [
        host.scheduler().add_job(job).await.unwrap_err().to_string(),
        host.start().await.unwrap_err().to_string(),
    ] {
        assert!(error.contains("simulated clock"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_replacement_cannot_move_a_job_between_memory_and_the_database() -> Result {
    let folder = tempfile::tempdir()?;
    let mut host = Host::new();
    host.store(Store::open("sqlite:jobs.db")?.relative_to(folder.path()))?;
    let scheduler = host.scheduler();
    for (key, durable, problem) in [("a", true, "is durable"), ("b", false, "is not durable")] {
        let job = JobSpec::new(key, |_| async { Ok(()) }).durable(durable);
        scheduler.add_job(job.clone()).await?;
        scheduler.replace_job(job.clone()).await?;
        let error = scheduler.replace_job(job.durable(!durable)).await;
        assert!(error.unwrap_err().to_string().contains(problem));
    }
    Ok(())
}
