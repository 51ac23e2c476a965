use std::process::Command;

#[test]
fn the_example_starts_three_calls_a_second_apart_and_each_gets_its_result() {
    let output = Command::new(env!("CARGO"))
        .args([
            "run",
            "--quiet",
            "--package",
            "hostling",
            "--example",
            "throttle",
        ])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let printed = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<_> = printed.lines().collect();
    let starts = [1, 2, 3].map(|call| {
        let rest = lines[call - 1].strip_prefix(&format!("call {call} started at "));
        let seconds = rest.and_then(|rest| rest.strip_suffix(" s"));
        seconds.expect(&printed).parse::<f64>().unwrap()
    });
    // A loaded machine can only make them later; exact times are checked on paused time.
    assert!(
        starts[0] < 1.0 && starts[1] >= 1.0 && starts[2] >= 2.0,
        "{printed}"
    );
    assert_eq!(lines[3..], ["results: (1, 4, 9)"]);
}
