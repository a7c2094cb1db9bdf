// Package journal keeps a run's answers on disk as they come, so that the next run need not compute them again.
//
// A journal is a line with its version, and then a line for each answer: a key, a space, and the result's JSON.
package journal

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/wholefile"
	"github.com/sluice/sluice/internal/wire"
)

const (
	versionLine = "sluice journal 1\n"
	// syncInterval bounds what a power cut loses. A process that is killed loses nothing.
	syncInterval = time.Second
)

// Journal is safe for concurrent use, by one process.
type Journal struct {
	file    *os.File
	earlier *index // of the earlier runs' lines, or nil if there are none
	// earlierBytes is where those lines end.
	earlierBytes int64

	mu        sync.Mutex
	sizeBytes int64
	synced    time.Time
}

// Open reads the journal at path, or starts one.
func Open(path string) (*Journal, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, wholefile.Private)
	if err != nil {
		return nil, wholefile.Explain(err)
	}
	j := &Journal{file: file}
	if err := j.read(); err != nil {
		j.Close()
		return nil, wholefile.Explain(err)
	}
	return j, nil
}

// read indexes the whole lines, and drops the last if a crash has torn it.
func (j *Journal) read() error {
	switch start, err := bufio.NewReader(j.file).Peek(len(versionLine)); {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case string(start) != versionLine[:len(start)]:
		return fmt.Errorf("%s is not a journal that this release can read; delete it to start afresh", j.file.Name())
	case err != nil:
		j.sizeBytes = int64(len(versionLine))
		_, err = j.file.WriteAt([]byte(versionLine), 0)
		return err
	}
	var count int64
	sizeBytes, err := j.scan(func(string, int64) error {
		count++
		return nil
	})
	if err == nil && count > 0 {
		j.earlier, err = newIndex(j.file.Name()+".index", count)
	}
	if err == nil && count > 0 {
		_, err = j.scan(j.earlier.set)
	}
	if err != nil {
		return err
	}
	j.sizeBytes, j.earlierBytes = sizeBytes, sizeBytes
	return j.file.Truncate(sizeBytes)
}

// scan visits each whole line with the offset of its result, and returns where the last one ends.
func (j *Journal) scan(visit func(key string, offset int64) error) (end int64, err error) {
	end = int64(len(versionLine))
	lines := bufio.NewReader(j.from(end))
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return end, nil
		}
		if key, _, found := bytes.Cut(line, []byte(" ")); err == nil && found {
			err = visit(string(key), end+int64(len(key)))
		}
		if err != nil {
			return 0, err
		}
		end += int64(len(line))
	}
}

func (j *Journal) from(offset int64) io.Reader {
	return io.NewSectionReader(j.file, offset, math.MaxInt64)
}

// HasEarlier reports whether an earlier run has left answers.
func (j *Journal) HasEarlier() bool { return j.earlier != nil }

// Model names the weights that gave a result.
func Model(result *client.Result) string { return result.Model + " " + result.Fingerprint }

func keyOf(job, model string) string { return wire.HashBytes([]byte(job + " " + model)) }

// Find returns a model's answer to a job from an earlier run, or nil. job is any text that identifies it.
func (j *Journal) Find(job, model string) (*client.Result, error) {
	if !j.HasEarlier() {
		return nil, nil
	}
	offset, err := j.earlier.get(keyOf(job, model))
	if offset == 0 || err != nil {
		return nil, err
	}
	var result client.Result
	if json.NewDecoder(j.from(offset)).Decode(&result) != nil {
		return nil, nil //nolint:nilerr // a damaged line costs only its answer
	}
	return &result, nil
}

// Add keeps an answer.
func (j *Journal) Add(job string, result *client.Result) error {
	text, err := wire.Marshal(result)
	if err != nil {
		return err
	}
	line := fmt.Appendf(nil, "%s %s\n", keyOf(job, Model(result)), text)
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, err := j.file.WriteAt(line, j.sizeBytes); err != nil {
		return wholefile.Explain(err)
	}
	j.sizeBytes += int64(len(line))
	if time.Since(j.synced) < syncInterval {
		return nil
	}
	j.synced = time.Now()
	return wholefile.Explain(j.file.Sync())
}

// Close removes a journal that has no answer.
func (j *Journal) Close() {
	if j.earlier != nil {
		j.earlier.remove()
	}
	_ = j.file.Sync() // the answers were written, and nothing more can be done for them
	if j.file.Close() == nil && j.sizeBytes == int64(len(versionLine)) {
		_ = os.Remove(j.file.Name())
	}
}

// Discard is for a run whose answers are no longer needed, of which it found reused here. Close then deletes the journal. But
// if earlier runs have left other answers, it keeps all theirs, and Discard returns how many were unused.
func (j *Journal) Discard(reused int64) (unused int64) {
	if j.HasEarlier() && j.earlier.keys > reused {
		_ = j.file.Truncate(j.earlierBytes) // a longer journal is valid too
		return j.earlier.keys - reused
	}
	j.sizeBytes = int64(len(versionLine))
	return 0
}
