package broker_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
)

func TestStreamsHaveSmallFilesAlsoAfterARestart(t *testing.T) {
	t.Parallel()
	config := broker.Config{DataDir: t.TempDir()}
	for start := range 2 {
		server := brokertest.Start(t, config)
		conn := brokertest.Connect(t, server)
		js, err := jetstream.New(conn)
		if err == nil {
			_, err = js.CreateOrUpdateStream(t.Context(), jetstream.StreamConfig{Name: "s", MaxBytes: 1 << 30})
		}
		for i := 0; i < 24 && err == nil; i++ {
			_, err = js.Publish(t.Context(), "s", make([]byte, 500_000))
		}
		if err != nil {
			t.Fatal(err)
		}
		conn.Close()
		server.Close()

		// The first file may be begun before the server's notice of the new stream arrives.
		files, _ := filepath.Glob(filepath.Join(config.DataDir, "jetstream", "*", "streams", "s", "msgs", "*.blk"))
		if len(files) < 2 {
			t.Fatalf("found the files %v", files)
		}
		for _, file := range files {
			if info, err := os.Stat(file); err != nil || info.Size() > 1<<20 && info.Name() != "1.blk" {
				t.Errorf("start %d: %s is over 1 MiB (%v)", start, file, err)
			}
		}
	}
}
