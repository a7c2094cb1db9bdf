package store

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// A pack is the magic, the manifest's length and hash (8 bytes each, little
// endian), the manifest as JSON, from the next block on the experts' slots, and
// a table of checksums. Version 1 has no table.
const (
	packMagic        = "SLUICEXP"
	packPrefixBytes  = len(packMagic) + 16
	packVersion      = 2
	maxManifestBytes = 16 << 20
)

type manifest struct {
	Version int    `json:"version"`
	Layout  int    `json:"kernel_layout"`
	Model   string `json:"model_fingerprint"`
	// Digest is that of the checksums which the model's experts passed, or "" if it had none.
	Digest string `json:"model_digest,omitempty"`
	// Modified has the Unix time of each of the model's files, by its absolute path, if it had no checksums.
	Modified map[string]int64 `json:"model_modified,omitempty"`
	// SlotBytes is the size of one expert, by layer.
	SlotBytes []int `json:"expert_bytes"`
	// Clusters lists, by layer, groups of experts in the order in which they are stored. A part's pack has none for
	// the layers of other parts.
	Clusters [][][]int `json:"clusters"`
}

func (l Layout) slotBytes() []int {
	sizes := make([]int, len(l.Layers))
	for i, layer := range l.Layers {
		sizes[i] = layer.SlotBytes
	}
	return sizes
}

// WritePack writes the source's experts as a pack for the model with that
// fingerprint. Each layer's clusters must name each of its experts once, or be empty to leave the layer out.
func (s *Source) WritePack(
	ctx context.Context, file io.Writer, fingerprint string, clusters [][][]int, progress func(bytes int64),
) error {
	m := manifest{packVersion, kernels.LayoutVersion, fingerprint, s.digest, s.modified(), s.layout.slotBytes(), clusters}
	if _, _, err := m.offsets(s.layout, 0); err != nil {
		return err
	}
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	var checksums checksum.Builder
	out := io.MultiWriter(file, &checksums)
	if _, err := out.Write(packHead(text)); err != nil {
		return err
	}
	readers, err := s.NewReaders(1, nil)
	if err != nil {
		return err
	}
	defer readers.Close()
	written := int64(0)
	for layer, groups := range clusters {
		order := slices.Concat(groups...)
		if err := readers.All[0].copyLayer(ctx, out, layer, order); err != nil {
			return err
		}
		written += int64(len(order)) * int64(m.SlotBytes[layer])
		progress(written)
	}
	_, err = file.Write(checksums.Finish())
	return err
}

// packHead returns all that comes before the first expert.
func packHead(manifest []byte) []byte {
	head := binary.LittleEndian.AppendUint64([]byte(packMagic), uint64(len(manifest)))
	head = append(binary.LittleEndian.AppendUint64(head, xxh3.Hash(manifest)), manifest...)
	return append(head, make([]byte, round.Up(len(head), blockBytes)-len(head))...)
}

func (r *Reader) copyLayer(ctx context.Context, out io.Writer, layer int, order []int) (err error) {
	layout := r.source.layout
	slot, err := memory.Map(layout.Layers[layer].SlotBytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, memory.Unmap(slot)) }()
	for _, expert := range order {
		if err := ctx.Err(); err != nil {
			return err
		}
		for piece := range r.source.Pieces(layer) {
			if _, err := r.Read(layer*layout.Experts+expert, piece, slot, true); err != nil {
				return err
			}
		}
		if _, err := out.Write(slot); err != nil {
			return err
		}
	}
	return nil
}

// MayReplace tells whether path is free, empty, or a pack of any model, even a damaged one.
func MayReplace(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err != nil
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, int64(len(packMagic))))
	return err == nil && (len(start) == 0 || string(start) == packMagic || hasDamagedStart(path))
}

// hasDamagedStart tells whether the checksums of a file show that it has lost its first block.
func hasDamagedStart(path string) bool {
	f, err := checksum.Open(path, checksum.Repack)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = f.ReadAt(make([]byte, 1), 0)
	return errors.Is(err, checksum.ErrDamaged)
}

// modified stands in for the digest of a model that has no checksums.
func (s *Source) modified() map[string]int64 {
	if s.digest != "" {
		return nil
	}
	times := map[string]int64{}
	for _, shard := range s.shards {
		if !shard.IsPartial() { // which gains blocks, and has checksums of its own
			path, _ := filepath.Abs(shard.Path) // fails only without a working folder
			times[path] = shard.Info.ModTime().Unix()
		}
	}
	return times
}

// checkOrigin sees what a fingerprint's samples miss: a model that was patched, or that was damaged
// when it was packed and has been repaired since.
func (s *Source) checkOrigin(m manifest) error {
	if s.digest != "" && s.digest != m.Digest {
		return errors.New("it is stale: it was made from a copy of the model with other checksums, or with none")
	}
	for path, now := range s.modified() {
		then, ok := m.Modified[path]
		if ok && then != now {
			return fmt.Errorf("it is stale: %s has changed since", path)
		}
	}
	return nil
}

// OpenPack opens the pack at path, if it was made from this source, whose model has
// that fingerprint, and for these kernels. Otherwise the error says what differs.
func (s *Source) OpenPack(path, fingerprint string) (*Source, error) {
	f, err := checksum.Open(path, checksum.Repack)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	m, offsets, err := readManifest(io.NewSectionReader(f, 0, f.ContentBytes()), f.ContentBytes(), fingerprint, s.layout)
	if err != nil {
		return nil, err
	}
	pack := &Source{Path: path, layout: s.layout, shards: []gguf.Shard{{Path: path, Info: f.Info}}, offsets: offsets}
	if m.Version == 1 {
		pack.IsUncheckedPack = true
		return pack, nil
	}
	if !f.HasTable() {
		return nil, errors.New("its end is damaged: the checksums are missing")
	}
	return pack, s.checkOrigin(m)
}

// parseManifest reads the head of a pack, and returns where its experts start.
func parseManifest(in io.Reader) (m manifest, start int64, err error) {
	var prefix [packPrefixBytes]byte
	_, err = io.ReadFull(in, prefix[:])
	if errors.Is(err, checksum.ErrDamaged) {
		return m, 0, err
	}
	if err != nil || string(prefix[:len(packMagic)]) != packMagic {
		return m, 0, errors.New("it is not a pack")
	}
	length, hash := binary.LittleEndian.Uint64(prefix[8:]), binary.LittleEndian.Uint64(prefix[16:])
	text, err := io.ReadAll(io.LimitReader(in, int64(min(length, maxManifestBytes))))
	if err != nil {
		return m, 0, err
	}
	if xxh3.Hash(text) != hash || json.Unmarshal(text, &m) != nil {
		return m, 0, errors.New("its manifest is damaged")
	}
	return m, int64(round.Up(packPrefixBytes+len(text), blockBytes)), nil
}

func readManifest(in io.Reader, fileBytes int64, fingerprint string, layout Layout) (m manifest, offsets []int64, err error) {
	m, start, err := parseManifest(in)
	switch {
	case err != nil:
		return m, nil, err
	case m.Version < 1 || m.Version > packVersion || m.Layout != kernels.LayoutVersion:
		return m, nil, errors.New("it is stale: another version of Sluice made it")
	case m.Model != fingerprint || !slices.Equal(m.SlotBytes, layout.slotBytes()):
		return m, nil, errors.New("it is stale: it was made from another model")
	}
	offsets, end, err := m.offsets(layout, start)
	if err == nil && end != fileBytes {
		return m, nil, fmt.Errorf("it has %d bytes, and should have %d", fileBytes, end)
	}
	return m, offsets, err
}

// Holds reports whether a pack has all of these experts.
func (s *Source) Holds(keys policy.KeyRange) bool {
	return !slices.Contains(s.offsets[keys.First:keys.End], 0)
}

// offsets places the experts one after another from start. Those that the pack leaves out get 0, where its manifest is.
func (m manifest) offsets(layout Layout, start int64) (byKey []int64, end int64, err error) {
	if len(m.Clusters) != len(layout.Layers) {
		return nil, 0, fmt.Errorf("the clusters cover %d layers of %d", len(m.Clusters), len(layout.Layers))
	}
	byKey, end = make([]int64, layout.Keys()), start
	for layer, groups := range m.Clusters {
		order := slices.Concat(groups...)
		if len(order) > 0 && !slices.Equal(slices.Sorted(slices.Values(order)), policy.KeyRange{End: layout.Experts}.All()) {
			return nil, 0, fmt.Errorf("the clusters of layer %d do not name each expert once", layer)
		}
		for _, expert := range order {
			byKey[layer*layout.Experts+expert] = end
			end += int64(layout.Layers[layer].SlotBytes)
		}
	}
	return byKey, end, nil
}
