package journal

import (
	"encoding/binary"
	"os"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/host/wholefile"
)

// index maps keys to offsets. It is a hash table in a file, so that a long journal takes no more memory than a short one.
type index struct {
	file  *os.File
	slots int64
	keys  int64
}

// slot is a key's hash of 16 bytes, and its offset, which is 0 in a free one.
type slot [24]byte

func (s *slot) offset() int64 { return int64(binary.LittleEndian.Uint64(s[16:])) }

func newIndex(path string, keys int64) (*index, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, wholefile.Private)
	if err != nil {
		return nil, err
	}
	x := &index{file: file, slots: 2 * keys}
	return x, file.Truncate(x.slots * int64(len(slot{})))
}

// find returns the slot that has the key or is free for it, with the key's hash in it.
func (x *index) find(key string) (s slot, position int64, err error) {
	hash := xxh3.HashString128(key)
	hashBytes := hash.Bytes()
	for i := int64(hash.Lo % uint64(x.slots)); ; i = (i + 1) % x.slots {
		position = i * int64(len(s))
		if _, err = x.file.ReadAt(s[:], position); err != nil || s.offset() == 0 || [16]byte(s[:]) == hashBytes {
			copy(s[:], hashBytes[:])
			return s, position, err
		}
	}
}

func (x *index) set(key string, offset int64) error {
	s, position, err := x.find(key)
	if err == nil && s.offset() == 0 {
		x.keys++
	}
	if err == nil {
		binary.LittleEndian.PutUint64(s[16:], uint64(offset))
		_, err = x.file.WriteAt(s[:], position)
	}
	return err
}

// get returns 0 for an unknown key.
func (x *index) get(key string) (offset int64, err error) {
	s, _, err := x.find(key)
	return s.offset(), err
}

func (x *index) remove() {
	x.file.Close()
	_ = os.Remove(x.file.Name()) // the next run would overwrite it
}
