#![no_main]

use fleet_missions::plan::Plan;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(plan) = Plan::parse(text) else { return };
    plan.problems(|_| None);
    plan.robots();
    for written in &plan.written {
        plan.line_of(written);
        written.to_json();
        let _ = written.judge(&serde_json::json!({"content": [{"type": "text", "text": text}]}));
    }
});
