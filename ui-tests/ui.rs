//! Each case has one mistake. `TRYBUILD=overwrite cargo test --test ui` rewrites the expected messages.

#[test]
fn each_mistake_is_named() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}

#[test]
fn each_mistake_gives_one_error() {
    for case in std::fs::read_dir("cases").unwrap().map(|entry| entry.unwrap().path()) {
        let expected = std::fs::read_to_string(case.with_extension("stderr")).unwrap();
        assert_eq!(expected.lines().filter(|line| line.starts_with("error")).count(), 1, "{}", case.display());
    }
}
