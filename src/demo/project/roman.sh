#!/bin/sh
# Sets $numeral to the Roman numeral for $1.
to_roman() {
  rest=$1 numeral=
  for step in 1000:M 500:D 400:CD 100:C 90:XC 50:L 10:X 9:IX 5:V 4:IV 1:I; do
    while [ "$rest" -ge "${step%:*}" ]; do
      numeral=$numeral${step#*:} rest=$((rest - ${step%:*}))
    done
  done
}
