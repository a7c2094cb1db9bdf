package broker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/host/wholefile"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	// anyStoreBytes lifts JetStream's own limit. By default that is a share of what is free at the start, and a
	// stream whose limit does not fit beside the others' is refused, however little they hold.
	anyStoreBytes = 1 << 50
	// leastFreeBytes must be free before JetStream is opened again.
	leastFreeBytes = 4 << 20
	repairInterval = time.Second
)

// storageWatch opens JetStream again after a write has failed, as on a full disk. Left alone, the
// stream concerned would ignore all writes from then on.
type storageWatch struct {
	fault   atomic.Pointer[string] // the server's words; nil while all is well
	stop    context.CancelFunc     // nil until it is started
	running sync.WaitGroup
	conn    *nats.Conn // is told of new streams
}

// onServerError takes an error from the server's log, which is its only notice of a failed write.
func (w *storageWatch) onServerError(line string) {
	if _, cause, found := strings.Cut(line, "ritical write error: "); found {
		w.fault.CompareAndSwap(nil, &cause)
	}
}

func (s *Server) watchStorage() error {
	config := *s.nats.JetStreamConfig()
	config.StoreDir = s.config.DataDir // the server adds its subfolder
	var ctx context.Context
	ctx, s.storage.stop = context.WithCancel(context.Background())
	s.storage.running.Go(func() {
		for wait.Sleep(ctx, repairInterval) == nil {
			if s.StorageErr() != nil && s.canWrite() {
				s.reopenStorage(config)
			}
		}
	})
	return s.keepBlocksSmall()
}

func (w *storageWatch) close() {
	if w.stop != nil {
		w.stop()
		w.running.Wait()
	}
	w.conn.Close() // takes nil
}

func (s *Server) canWrite() bool {
	if free, known := s.FreeBytes(); known && free < leastFreeBytes {
		return false
	}
	probe, err := os.CreateTemp(s.config.DataDir, "probe")
	if err != nil {
		return false
	}
	_, err = probe.Write(make([]byte, 64<<10))
	return errors.Join(err, probe.Sync(), probe.Close(), os.Remove(probe.Name())) == nil
}

// reopenStorage keeps all connections, so direct jobs go on meanwhile.
func (s *Server) reopenStorage(config server.JetStreamConfig) {
	err := s.nats.ShutdownJetStream()
	s.storage.fault.Store(nil)
	if err == nil {
		err = s.nats.EnableJetStream(&config)
	}
	if err != nil {
		s.storage.fault.Store(new(err.Error()))
		return
	}
	s.shrinkBlocks()
	s.config.Log.Info("the data folder can be written again", "folder", s.config.DataDir)
}

// StorageErr says why JetStream cannot store at present, if it cannot.
func (s *Server) StorageErr() error {
	if cause := s.storage.fault.Load(); cause != nil {
		return fmt.Errorf("the data folder cannot be written (%s); the queue goes on once it can", *cause)
	}
	if s.config.DataDir != "" && !s.nats.JetStreamEnabled() { // as after a write that was not permitted
		return fmt.Errorf("the data folder %s is closed; the queue goes on once it can be written", s.config.DataDir)
	}
	return nil
}

// FreeBytes returns the room on the data folder's disk, if the system tells.
func (s *Server) FreeBytes() (bytes int64, known bool) { return wholefile.FreeBytes(s.config.DataDir) }
