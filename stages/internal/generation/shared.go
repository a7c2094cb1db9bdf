package generation

import (
	"crypto/sha256"
	"encoding/json"
	"runtime"
	"sync"
	"weak"

	"golang.org/x/sync/singleflight"
)

// Shared makes a value once for all jobs that need it at the same time. It holds none itself: a value lasts while some
// job points to it, and so needs no release. The zero Shared is ready, and safe for concurrent use.
type Shared[V any] struct {
	making singleflight.Group
	values sync.Map // from a key's hash to a weak.Pointer[V]
}

// Get returns the value for key, which is all that the value depends on, in JSON's types. If there is none it calls
// build. Calls that come meanwhile wait, and get the same value or error. Nobody may change the value.
func (s *Shared[V]) Get(key any, build func() (*V, error)) (*V, error) {
	hash := sha256.New()
	encoder := json.NewEncoder(hash)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(key); err != nil {
		return nil, err
	}
	id := string(hash.Sum(nil))
	value, err, _ := s.making.Do(id, func() (any, error) {
		if value := s.find(id); value != nil {
			return value, nil
		}
		value, err := build()
		if err == nil {
			s.keep(id, value)
		}
		return value, err
	})
	return value.(*V), err
}

func (s *Shared[V]) find(id string) *V {
	entry, _ := s.values.Load(id)
	pointer, _ := entry.(weak.Pointer[V])
	return pointer.Value()
}

func (s *Shared[V]) keep(id string, value *V) {
	pointer := weak.Make(value)
	s.values.Store(id, pointer)
	runtime.AddCleanup(value, func(id string) { s.values.CompareAndDelete(id, pointer) }, id)
}
