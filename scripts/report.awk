# Reads "go test -v". Prints it without the progress lines and passing subtests,
# and fails if a test was skipped. Without have_newest, a test that needs the
# newest PostgreSQL is only counted.

/^=== (RUN|CONT|NAME|PAUSE) / { test = $3; heading = "=== " test; next }

/^ *--- PASS: / {
	passed++
	heading = ""
	if (/^ /) next
}

/^ *--- FAIL: / { failures[++failed] = $3 }

/^ *--- SKIP: / {
	if ($3 in excused) left_out++
	else skipped[++skips] = $3
}

/needs the newest PostgreSQL/ && !have_newest { excused[test] }

/^(ok|FAIL)[ \t]/ { split("", excused) }

{
	# Parallel tests interleave, so say whose output this is.
	if (heading != "" && !/^ *--- /) print heading
	heading = ""
	print
	fflush()
}

END {
	printf "%d tests and subtests passed, %d failed, %d skipped", passed, failed, skips
	if (left_out) printf ", %d left out for want of the newest PostgreSQL", left_out
	print ""
	for (i = 1; i <= failed; i++) print "FAIL: " failures[i]
	for (i = 1; i <= skips; i++) print "FAIL: " skipped[i] " was skipped"
	exit skips > 0
}
