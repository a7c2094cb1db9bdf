package gguf

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// splitReference copies the four shards that the gguf Python package wrote. The first has only metadata, and
// the others two tensors each: t0 to t5, of which tN is N+1 bytes of the value N.
func splitReference(t *testing.T) (shards []string) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	return ShardNames(filepath.Join(dir, "split-00001-of-00004.gguf"))
}

func TestAnyShardOpensTheWholeModel(t *testing.T) {
	shards := splitReference(t)
	for _, shard := range shards {
		f, err := Open(shard)
		if err != nil {
			t.Fatal(err)
		}
		if _, ok := f.Metadata["general.architecture"]; !ok || f.Path != shards[0] ||
			f.ModelName() != "split" || len(f.Tensors) != 6 {
			t.Errorf("%s gave %+v", shard, f)
		}
		for i, tensor := range f.Tensors {
			got, err := io.ReadAll(io.NewSectionReader(f, tensor.Offset, tensor.Bytes))
			if err != nil || !bytes.Equal(got, bytes.Repeat([]byte{byte(i)}, i+1)) {
				t.Errorf("%s holds %v, %v", tensor.Name, got, err)
			}
		}
		f.Close()
	}
}

func replaceIn(path, old, replacement string) error {
	data, err := os.ReadFile(path)
	if err != nil || !bytes.Contains(data, []byte(old)) {
		return errors.Join(err, errors.New("nothing to replace"))
	}
	return os.WriteFile(path, bytes.Replace(data, []byte(old), []byte(replacement), 1), 0o600)
}

func TestABadShardIsNamed(t *testing.T) {
	const total = "split.tensors.count\x05\x00\x00\x00"
	for want, damage := range map[string]func(shards []string) error{
		"00003-of-00004.gguf is missing":            func(p []string) error { return os.Remove(p[2]) },
		"00001-of-00004.gguf is missing":            func(p []string) error { return os.Remove(p[0]) },
		"00004-of-00004.gguf: the file is cut off":  func(p []string) error { return os.Truncate(p[3], 193) },
		"00003-of-00004.gguf is shard 4 of 4":       func(p []string) error { return os.Rename(p[3], p[2]) },
		"must end in -00004-of-00004.gguf":          func(p []string) error { return os.Rename(p[3], p[1]) },
		"00003-of-00004.gguf is a whole model":      func(p []string) error { return os.WriteFile(p[2], reference(t), 0o600) },
		`00004-of-00004.gguf both have tensor "t0"`: func(p []string) error { return replaceIn(p[3], "t5", "t0") },
		"00003-of-00004.gguf is shard 3 of 4 of a model with 9 tensors": func(p []string) error {
			return replaceIn(p[2], total+"\x06", total+"\x09")
		},
		"have 6 tensors, and should have 7": func(p []string) (err error) {
			for _, shard := range p {
				err = errors.Join(err, replaceIn(shard, total+"\x06", total+"\x07"))
			}
			return err
		},
		"the limit is 256 shards": func(p []string) error {
			return replaceIn(p[1], "split.count\x02\x00\x00\x00\x04\x00", "split.count\x02\x00\x00\x00\x04\x01")
		},
	} {
		shards := splitReference(t)
		if err := damage(shards); err != nil {
			t.Fatal(want, err)
		}
		if _, err := Open(shards[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestFingerprintCoversEveryShard(t *testing.T) {
	shards := splitReference(t)
	fingerprint := func(open Opener, path string) string {
		f, err := OpenWith(open, path)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		id, err := f.Fingerprint()
		if err != nil {
			t.Fatal(err)
		}
		return id
	}
	elsewhere := func(path string) (io.ReaderAt, int64, error) {
		data, err := os.ReadFile(path)
		return bytes.NewReader(data), int64(len(data)), err
	}
	original, ofHeader := fingerprint(openLocal, shards[0]), fingerprint(elsewhere, shards[0])
	if fingerprint(openLocal, shards[2]) != original || !strings.HasPrefix(original, ofHeader+"+") {
		t.Errorf("the model has %s, and its header %s", original, ofHeader)
	}
	if err := replaceIn(shards[3], "\x05\x05\x05", "\x05\x06\x05"); err != nil {
		t.Fatal(err)
	}
	if fingerprint(openLocal, shards[0]) == original {
		t.Error("other weights in the last shard have the same fingerprint")
	}
	if err := replaceIn(shards[3], "t5", "t6"); err != nil {
		t.Fatal(err)
	}
	if fingerprint(elsewhere, shards[0]) == ofHeader {
		t.Error("another header in the last shard has the same fingerprint")
	}
}

func TestNamesThatOnlyLookLikeShards(t *testing.T) {
	for _, name := range []string{"m.gguf", "m-00000-of-00002.gguf", "m-00003-of-00002.gguf",
		"m-00001-of-99999.gguf", "m-00001-of-00002.bin"} {
		if got := ShardNames(name); !slices.Equal(got, []string{name}) {
			t.Errorf("%s has the shards %q", name, got)
		}
	}
}

func FuzzSplit(f *testing.F) {
	const fuzzed = "testdata/split-00003-of-00004.gguf"
	seed, err := os.ReadFile(fuzzed)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := OpenWith(func(path string) (io.ReaderAt, int64, error) {
			if path == fuzzed {
				return bytes.NewReader(data), int64(len(data)), nil
			}
			return openLocal(path)
		}, fuzzed)
		if err != nil {
			return
		}
		defer file.Close()
		for _, tensor := range file.Tensors {
			if _, err := file.ReadAt(make([]byte, tensor.Bytes), tensor.Offset); err != nil {
				t.Fatalf("accepted %+v, which gives %v", tensor, err)
			}
		}
	})
}
