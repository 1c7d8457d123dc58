use toolahead_model::Check;

use super::*;
use crate::edited::{Aim, Edited};

fn check(dir: &str, line: &str) -> Check {
    Check { dir: dir.to_owned(), argv: line.split(' ').map(str::to_owned).collect() }
}

#[test]
fn the_weights_were_fitted_to_these_features() {
    let mut predictor = Predictor::default();
    predictor.suggest(&check("", "pytest"));
    let (moment, mut candidates) = predictor.evidence(Duration::ZERO);
    let names =
        |named: &[(&'static str, f32)]| named.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    assert_eq!(names(&moment), names(weights::MOMENT));
    assert_eq!(names(&candidates.next().unwrap().1), names(weights::CHECK));
}

#[test]
fn a_check_aims_at_the_edited_file_its_package_or_elsewhere() {
    for (file, dir, line, aim) in [
        ("src/calc.py", "", "pytest tests/test_calc.py::test_add", Aim::File),
        ("web/a.ts", "web", "vitest a.spec.ts", Aim::File),
        ("pkg/db/x.go", "", "go test ./pkg/db/...", Aim::Folder),
        ("pkg/db/x.go", "", "go test ./...", Aim::Everything),
        ("pkg/db2/x.go", "", "go test ./pkg/db", Aim::Elsewhere),
        ("website/a.ts", "web", "npm test", Aim::Elsewhere),
    ] {
        assert_eq!(Edited(file.to_owned()).aim_of(&check(dir, line)), aim, "{line} after {file}");
    }
}
