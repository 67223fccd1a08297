package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// CPU time, memory and the processor's name come from /proc. Where there is none,
// they read as zero or empty.

type cpuTime struct{ own, server time.Duration }

// watchCPU returns a function that tells the CPU time used since.
func (l *lab) watchCPU() func() cpuTime {
	backends := func() []int { return value[[]int](l, l.server, `SELECT array_agg(pid) FROM pg_stat_activity`) }
	before := map[int]time.Duration{}
	for _, pid := range append(backends(), os.Getpid()) {
		before[pid] = cpuOf(pid)
	}
	return func() cpuTime {
		spent := cpuTime{own: cpuOf(os.Getpid()) - before[os.Getpid()]}
		for _, pid := range backends() {
			spent.server += max(cpuOf(pid)-before[pid], 0)
		}
		return spent
	}
}

func cpuOf(pid int) time.Duration {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, afterName, _ := strings.Cut(string(stat), ") ")
	fields := strings.Fields(afterName)
	if len(fields) < 13 {
		return 0
	}
	user, _ := strconv.Atoi(fields[11])
	system, _ := strconv.Atoi(fields[12])
	return time.Duration(user+system) * 10 * time.Millisecond
}

func procField(file, name string) string {
	text, _ := os.ReadFile("/proc/" + file)
	for line := range strings.Lines(string(text)) {
		if key, field, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(field)
		}
	}
	return ""
}

func megabytes(file, name string) float64 {
	kibibytes, _ := strconv.ParseFloat(strings.TrimSuffix(procField(file, name), " kB"), 64)
	return rounded(kibibytes * 1024 / 1e6)
}

func residentMB() float64 { return megabytes("self/status", "VmRSS") }

func (l *lab) describe() string {
	return fmt.Sprintf("%d cores (%s), %.0f GB, %s/%s, %s, PostgreSQL %s on the same cores with fsync %s",
		runtime.NumCPU(), procField("cpuinfo", "model name"), megabytes("meminfo", "MemTotal")/1000, runtime.GOOS, runtime.GOARCH,
		runtime.Version(), value[string](l, l.server, "SHOW server_version"), value[string](l, l.server, "SHOW fsync"))
}
