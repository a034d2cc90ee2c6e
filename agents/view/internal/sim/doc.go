// Package sim has only tests: a seeded simulation that runs the real protocol, capture, shadows, joins
// and shares through writes, crashes, restores and lost messages, against SQLite's own answers.
package sim
