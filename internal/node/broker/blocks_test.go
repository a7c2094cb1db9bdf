package broker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
)

func TestStreamsHaveSmallFilesAlsoAfterARestart(t *testing.T) {
	t.Parallel()
	config := broker.Config{DataDir: t.TempDir()}
	folder := filepath.Join(config.DataDir, "jetstream", "$G", "streams", "s", "msgs")
	fileSizes := func() (sizes []int64) {
		for {
			info, err := os.Stat(filepath.Join(folder, fmt.Sprint(len(sizes)+1, ".blk")))
			if err != nil {
				return sizes
			}
			sizes = append(sizes, info.Size())
		}
	}
	// Some files may be filled before the server's notice of a new stream arrives. From the first small one on, all count.
	firstSmall := -1
	for start := range 2 {
		server := brokertest.Start(t, config)
		conn := brokertest.Connect(t, server)
		js, err := jetstream.New(conn)
		if err == nil {
			_, err = js.CreateOrUpdateStream(t.Context(), jetstream.StreamConfig{Name: "s", MaxBytes: 1 << 30})
		}
		for i := 0; i < 1000 && firstSmall < 0 && err == nil; i++ {
			_, err = js.Publish(t.Context(), "s", make([]byte, 500_000))
			if sizes := fileSizes(); len(sizes) >= 2 && sizes[len(sizes)-2] <= 1<<20 {
				firstSmall = len(sizes) - 2
			}
		}
		for i := 0; i < 24 && err == nil; i++ {
			_, err = js.Publish(t.Context(), "s", make([]byte, 500_000))
		}
		if err != nil {
			t.Fatal(err)
		}
		conn.Close()
		server.Close()
		if sizes := fileSizes(); firstSmall < 0 || slices.Max(sizes[firstSmall:]) > 1<<20 {
			t.Fatalf("start %d: the files have %v bytes", start, sizes)
		}
	}
}
