use super::*;

#[test]
fn values_leave_a_line_and_the_rest_stays() {
    for (text, expected) in [
        (r#"A='a b' b="c\"d" pytest;C=e make V=1"#, "A=… b=… pytest;C=… make V=…"),
        ("env \"TOKEN=two words\" pytest 2>&1|tail", "env TOKEN=… pytest 2>&1|tail"),
        ("t --token abc --api-key=abc -x", "t --token … --api-key=… -x"),
        ("t --db-password -abc --secret --quiet", "t --db-password … --secret --quiet"),
        ("mvn -Ddb.password=abc /p:ApiKey=abc", "mvn -Ddb.password=… /p:ApiKey=…"),
        ("t --env=A=abc -e B+=abc", "t --env=A=… -e B+=…"),
        ("t --db=postgres://u:abc@h/d", "t --db=postgres://…@h/d"),
        ("t 'http://h/?a&access_token=abc'", "t 'http://h/?a&access_token=…'"),
        ("t -H 'Authorization: Bearer abc'", "t -H 'Authorization: …'"),
        ("t -H 'authorization:token abc' -H X-Api-Key:abc", "t -H authorization:… -H X-Api-Key:…"),
        (
            "t --api-keys abc --api-key-prod abc --ssh-key-data=abc",
            "t --api-keys … --api-key-prod … --ssh-key-data=…",
        ),
        ("bash -lc 'A=abc t --token \"a b\"'", "bash -lc 'A=… t --token …'"),
        ("allow `TOKEN=abc pytest`", "allow `TOKEN=… pytest`"),
        ("A='unclosed abc", "A=…"),
    ] {
        assert_eq!(line(text), expected);
        assert_eq!(line(&line(text)), line(text));
    }
}

#[test]
fn ordinary_checks_hold_no_value() {
    for text in [
        "pytest --cov=src -k token tests/test_token.py 't.py::a[b=1]'",
        "jest --passWithNoTests src --keyword a --no-auth b",
        "npm run auth:test -- authorization::roles --sort-keys a.json",
        "mvn -Dtest=Foo test -DCMAKE_BUILD_TYPE=Release",
        "TOKEN=$TOKEN A=\"${B}\" C=$(cat f) D= t --token \"$T\" http://h/a@b",
    ] {
        assert_eq!(line(text), text);
    }
}

#[test]
fn the_whole_rest_of_an_argument_is_the_value() {
    assert_eq!(
        words(&["env", "A=two words", "t", "--token", "a b"]),
        ["env", "A=…", "t", "--token", "…"]
    );
    assert_eq!(words(&["sh", "-c", "A=abc t"]), ["sh", "-c", "A=… t"]);
    assert!(has_value(&["make", "V=1"]) && !has_value(&["make", "-j4"]));
}
