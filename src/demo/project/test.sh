#!/bin/sh
# Checks every number against a numeral built digit by digit, and leaves a report.
# shellcheck source-path=SCRIPTDIR
. ./roman.sh

# Appends digit $1 to $expected, given the letters for one, five and ten.
digit() {
  set -- "$1" "" "$2" "$2$2" "$2$2$2" "$2$3" "$3" "$3$2" "$3$2$2" "$3$2$2$2" "$2$4"
  shift $(($1 + 1))
  expected=$expected$1
}

passed=0 failed=0
# The rounds stand for a larger suite.
for _ in 1 2 3 4; do
  number=0
  while [ $((number += 1)) -lt 4000 ]; do
    expected=
    digit $((number / 1000)) M "" ""
    digit $((number / 100 % 10)) C D M
    digit $((number / 10 % 10)) X L C
    digit $((number % 10)) I V X
    to_roman "$number"
    if [ "$numeral" = "$expected" ]; then
      passed=$((passed + 1))
    elif [ $((failed += 1)) -eq 1 ]; then
      echo "$number should be $expected, not $numeral"
    fi
  done
done
echo "$passed passed, $failed failed" >report.txt
cat report.txt
[ "$failed" -eq 0 ]
