package broker

import (
	"fmt"
	"reflect"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// blockBytes is the size of a stream's files. JetStream reads and writes through whole files on the heap, and keeps
// several at a time. It makes them 8 MiB for any stream of 32 MiB or more, and one busy stream then takes 44 MiB.
//
// The server has a setting for that size, but no way to pass it, and works it out anew at each start. So it is
// set here by reflection. It only decides when the next file is begun: any server opens files of any size.
const blockBytes = 1 << 20

// keepBlocksSmall covers the streams that exist, and those that are made from now on.
func (s *Server) keepBlocksSmall() (err error) {
	s.storage.conn, err = s.Connect("sluice storage")
	if err != nil {
		return err
	}
	if _, err = s.storage.conn.Subscribe(server.JSAdvisoryStreamCreatedPre+".*", func(*nats.Msg) { s.shrinkBlocks() }); err != nil {
		return err
	}
	s.shrinkBlocks()
	return s.storage.conn.Flush()
}

func (s *Server) shrinkBlocks() {
	defer func() {
		if cause := recover(); cause != nil { // another version of the server lacks these fields
			s.config.Log.Warn("cannot bound JetStream's memory", "error", fmt.Sprint(cause))
		}
	}()
	var account reflect.Value
	var streams []reflect.Value
	withFields(reflect.ValueOf(s.nats.GlobalAccount()), func(field fields) { account = field("js").Elem() })
	if !account.IsValid() { // JetStream is closed
		return
	}
	awaitNewStreams(account.Addr())
	withFields(account.Addr(), func(field fields) {
		for _, stream := range field("streams").Seq2() {
			streams = append(streams, stream)
		}
	})
	for _, stream := range streams {
		var store any
		withFields(stream, func(field fields) { store = field("store").Interface() })
		if files, ok := store.(server.StreamStore); ok && files.Type() == server.FileStorage {
			withFields(reflect.ValueOf(files), func(field fields) {
				config := field("fcfg").Addr().Interface().(*server.FileStoreConfig)
				config.BlockSize = min(config.BlockSize, blockBytes)
			})
		}
	}
}

// awaitNewStreams waits until the account lists the streams that are being made. The server announces them before that.
func awaitNewStreams(account reflect.Value) {
	var making *sync.Map
	withFields(account, func(field fields) { making = field("inflight").Addr().Interface().(*sync.Map) })
	for _, made := range making.Range {
		made.(*sync.WaitGroup).Wait()
	}
}

// fields gives a struct's unexported fields by name.
type fields func(name string) reflect.Value

// withFields calls use while it holds the lock "mu" of the struct that pointer points to.
func withFields(pointer reflect.Value, use func(fields)) {
	field := func(name string) reflect.Value {
		hidden := pointer.Elem().FieldByName(name)
		return reflect.NewAt(hidden.Type(), hidden.Addr().UnsafePointer()).Elem()
	}
	lock := field("mu").Addr().Interface().(*sync.RWMutex)
	lock.Lock()
	defer lock.Unlock()
	use(field)
}
