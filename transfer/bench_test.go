package transfer

import (
	"io"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
)

const (
	benchBytes = 1 << 30
	// sourceBytes, sent over and over, is more than any cache of the CPU holds.
	sourceBytes = 256 << 20
	// benchCallBytes is written and read at a time: about a page of KV.
	benchCallBytes = 64 << 10
)

// BenchmarkTransfer sends from one TCP connection to another through an embedded server.
func BenchmarkTransfer(b *testing.B) {
	data, buffer := make([]byte, sourceBytes), make([]byte, benchCallBytes)
	for i := range data {
		data[i] = byte(i) // untouched memory would be one page of zeros, always in the cache
	}
	for _, transport := range []string{SHM, NATS} {
		b.Run(transport, func(b *testing.B) {
			from, to := pair(b, Config{NoSharedMemory: transport == NATS}, Config{})
			b.SetBytes(benchBytes)
			for b.Loop() {
				writer, reader := connect(b, b.Context(), from, to)
				done := send(writer, benchCallBytes, slices.Repeat([][]byte{data}, benchBytes/sourceBytes)...)
				n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, reader, buffer)
				reader.Close()
				if err != nil || n != benchBytes || (<-done).Transport != transport {
					b.Fatalf("read %d bytes, %v", n, err)
				}
			}
		})
	}
	// The same pieces and window, with no header, checksum or copy.
	b.Run("raw-nats", func(b *testing.B) {
		from, to := pair(b, Config{}, Config{})
		window := make(chan struct{}, windowPieces)
		if _, err := to.conn.Subscribe("raw", func(*nats.Msg) { <-window }); err != nil || to.conn.Flush() != nil {
			b.Fatal(err)
		}
		b.SetBytes(benchBytes)
		for b.Loop() {
			for at := 0; at < benchBytes; at += pieceBytes {
				window <- struct{}{}
				if err := from.conn.Publish("raw", data[at%sourceBytes:][:pieceBytes]); err != nil {
					b.Fatal(err)
				}
			}
		}
	})
}
