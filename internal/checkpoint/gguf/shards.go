package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/round"
)

// shardAlignment is a multiple of any disk's block size.
const shardAlignment = 1 << 16

var shardPattern = regexp.MustCompile(`(?is)^(.*)-(\d{5})-of-(\d{5})(\.gguf)$`)

// WholeName returns model.gguf for model-00001-of-00003.gguf, and any other name as it is.
func WholeName(path string) string { return shardPattern.ReplaceAllString(path, "$1$4") }

// ShardNames lists, in order, the shards of the model that path is named as a shard of, or else path alone.
func ShardNames(path string) []string {
	match := shardPattern.FindStringSubmatch(path)
	if match == nil {
		return []string{path}
	}
	count, _ := strconv.Atoi(match[3])
	if number, _ := strconv.Atoi(match[2]); number < 1 || number > count || count > maxShards {
		return []string{path}
	}
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%05d-of-%s%s", match[1], i+1, match[3], match[4])
	}
	return names
}

// split is what a file says of its place in a model. Shards carry no name or checksum of their model.
type split struct{ index, count, tensors int }

func splitOf(h *Header) (s split) {
	s.index, _ = h.Metadata.Int("split.no")
	s.count, _ = h.Metadata.Int("split.count")
	s.tensors, _ = h.Metadata.Int("split.tensors.count")
	return s
}

func (s split) String() string {
	if s.count <= 1 {
		return "a whole model"
	}
	return fmt.Sprintf("shard %d of %d of a model with %d tensors", s.index+1, s.count, s.tensors)
}

// openSplit opens the siblings of the named shard, and takes ownership of it. The first shard has the metadata.
func openSplit(open Opener, named Shard, namedHeader *Header) (_ *File, err error) {
	want, names, opened := splitOf(namedHeader), ShardNames(named.Path), []Shard{named}
	defer func() {
		if err != nil {
			(&File{Shards: opened}).Close()
		}
	}()
	if want.count > maxShards {
		return nil, fmt.Errorf("%s is %v, and the limit is %d shards; join them with llama-gguf-split --merge",
			named.Path, want, maxShards)
	}
	if len(names) != want.count || slices.Index(names, named.Path) != want.index {
		return nil, fmt.Errorf("%s is %v, so its name must end in -%05d-of-%05d.gguf; rename it, or download it again",
			named.Path, want, want.index+1, want.count)
	}
	f, holders, start := &File{Path: names[0]}, map[string]string{}, int64(0)
	for index, name := range names {
		shard, header := named, namedHeader
		if name != named.Path {
			shard, header, err = openShard(open, name)
			if errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("%s is missing: it is shard %d of %d of the model; put all shards in one folder",
					name, index+1, want.count)
			}
			if err != nil {
				return nil, err
			}
			opened = append(opened, shard)
		}
		if got := splitOf(header); got != (split{index, want.count, want.tensors}) {
			return nil, fmt.Errorf("%s is %v, but %s is %v; download them again", name, got, named.Path, want)
		}
		if index == 0 {
			f.Metadata = header.Metadata
		}
		for _, t := range header.Tensors {
			if holder, seen := holders[t.Name]; seen {
				return nil, fmt.Errorf("%s and %s both have tensor %q, "+
					"so they are shards of different models; download them again", holder, name, t.Name)
			}
			holders[t.Name] = name
			t.Offset += start
			f.Tensors = append(f.Tensors, t)
		}
		if len(f.Tensors) > maxTensors {
			return nil, fmt.Errorf("%s: %w: its shards are over the limit of %d tensors", f.Path, errCorrupt, maxTensors)
		}
		shard.Start, start = start, round.Up(start+shard.Bytes, shardAlignment)
		f.Shards = append(f.Shards, shard)
	}
	if len(f.Tensors) != want.tensors {
		return nil, fmt.Errorf("%s and its other shards have %d tensors, and should have %d, "+
			"so they are shards of different models; download them again", f.Path, len(f.Tensors), want.tensors)
	}
	return f, nil
}
