package wire

import "github.com/nats-io/nats.go"

// Publish is conn.Publish for a process in which many goroutines each send a small message.
//
// The goroutine that writes for nats.go would run next, and make a system call for this message alone. Starting another
// goroutine moves it behind those that are ready, whose messages then go in the same write. If none is ready, nothing waits.
// Go does not promise that order, and only speed depends on it: see BenchmarkOverhead in package orchestrator.
func Publish(conn *nats.Conn, subject string, message []byte) error {
	err := conn.Publish(subject, message)
	go func() {}()
	return err
}
