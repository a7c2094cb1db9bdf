package broker

import (
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
)

// The server announces a stream a moment before it lists it. The test stretches that moment.
func TestAStreamThatIsNotListedYetGetsSmallFiles(t *testing.T) {
	t.Parallel()
	s, err := Start(Config{DataDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	s.storage.conn.Close() // no announcement arrives, so the test decides when the files shrink
	conn, err := s.Connect("test")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	js, _ := jetstream.New(conn)
	if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "s", MaxBytes: 1 << 30}); err != nil {
		t.Fatal(err)
	}

	var account, stream reflect.Value
	var made sync.WaitGroup
	name := reflect.ValueOf("s")
	made.Add(1)
	withFields(reflect.ValueOf(s.nats.GlobalAccount()), func(field fields) { account = field("js").Elem().Addr() })
	withFields(account, func(field fields) {
		stream = field("streams").MapIndex(name)
		field("streams").SetMapIndex(name, reflect.Value{})
		field("inflight").Addr().Interface().(*sync.Map).Store("s", &made)
	})
	time.AfterFunc(50*time.Millisecond, func() {
		withFields(account, func(field fields) { field("streams").SetMapIndex(name, stream) })
		made.Done()
	})
	s.shrinkBlocks()
	made.Wait()

	var files reflect.Value
	withFields(stream, func(field fields) { files = field("store").Elem() })
	withFields(files, func(field fields) {
		if got := field("fcfg").Interface().(server.FileStoreConfig).BlockSize; got != blockBytes {
			t.Errorf("its files have %d bytes", got)
		}
	})
}
