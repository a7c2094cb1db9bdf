// Package inspect describes a GGUF file of any architecture, from its header alone.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/host/memory"
)

// Description is what `sluice inspect` prints. What a file does not say is left out.
type Description struct {
	Path         string `json:"path"`
	Name         string `json:"name,omitempty"`
	Architecture string `json:"architecture,omitempty"`
	Fingerprint  string `json:"fingerprint,omitempty"` // of a local file
	Purpose      string `json:"purpose,omitempty"`     // generate, embed or rerank
	Projector    string `json:"mmproj,omitempty"`      // the image encoder beside a local file

	Layers  int `json:"layers,omitempty"`
	Hidden  int `json:"hidden_size,omitempty"`
	Heads   int `json:"heads,omitempty"`
	KVHeads int `json:"kv_heads,omitempty"`
	Experts int `json:"experts,omitempty"`
	TopK    int `json:"top_k,omitempty"`
	Context int `json:"context,omitempty"`
	Vocab   int `json:"vocab_size,omitempty"`

	LoopLayers string `json:"loop_layers,omitempty"` // that a token passes through several times in a row
	LoopVisits int    `json:"loop_visits,omitempty"`

	Parameters    int64            `json:"parameters,omitempty"`
	FileBytes     int64            `json:"file_bytes,omitempty"`
	Shards        int              `json:"parts,omitempty"`                 // of a split file
	DownloadBytes int64            `json:"download_bytes,omitempty"`        // that are yet to be fetched, by the part if there is one
	ExpertBytes   int64            `json:"expert_bytes,omitempty"`          // of all routed experts
	OtherBytes    int64            `json:"other_bytes,omitempty"`           // of the weights that stay in memory
	HeadBytes     int64            `json:"prediction_head_bytes,omitempty"` // a part of those two
	TableBytes    int64            `json:"table_bytes,omitempty"`           // of the n-gram table, which stays on disk
	BundledBytes  int64            `json:"bundled_bytes,omitempty"`         // of encoders and draft heads, which are not read
	TypeBytes     map[string]int64 `json:"bytes_by_type,omitempty"`

	Fit Fit `json:"fit"`

	Metadata map[string]any `json:"metadata,omitempty"`
	Tensors  []Tensor       `json:"tensors,omitempty"`
}

// Tensor describes one tensor.
type Tensor struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Shape []int  `json:"shape"` // columns first
	Bytes int64  `json:"bytes"`
}

// Model describes the model that name stands for, as in --model. It downloads no weights.
func Model(ctx context.Context, name string, options checkpoint.Options, config engine.Config, all bool) (*Description, error) {
	file, missing, err := checkpoint.Peek(ctx, name, options)
	if refusal, ok := errors.AsType[checkpoint.Refusal](err); ok {
		return &Description{Path: name, Fit: Fit{Reason: refusal.Error()}}, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	d := describe(file, config, all)
	d.DownloadBytes = missing.Bytes
	if d.Fit.Layers != "" {
		part, err := model.Describe(file)
		if err == nil {
			err = part.Select(config.Layers)
		}
		if err != nil {
			return nil, err
		}
		d.DownloadBytes = missing.OfPart(file, part.Tensors(part.Range), part.Range.First == 0)
	}
	if file.IsLocal() {
		d.Projector, _ = checkpoint.Projector(file) // a server logs why it cannot use one
		d.Fingerprint, err = file.Fingerprint()
	}
	return d, err
}

// describe summarizes file, and how an engine with config would run it. With all, it adds the metadata and the tensors.
func describe(file *gguf.File, config engine.Config, all bool) *Description {
	d := &Description{Path: file.Path, FileBytes: file.Bytes(), TypeBytes: map[string]int64{}}
	if len(file.Shards) > 1 {
		d.Shards = len(file.Shards)
	}
	d.Fit = fit(file, config)
	d.Name = file.ModelName()
	if d.Fit.Supported {
		d.Purpose = string(checkpoint.PurposeOf(&file.Header))
	}
	d.Architecture, _ = file.Metadata.Text("general.architecture")
	for key, field := range map[string]*int{
		"block_count": &d.Layers, "embedding_length": &d.Hidden, "context_length": &d.Context,
		"attention.head_count": &d.Heads, "attention.head_count_kv": &d.KVHeads,
		"expert_count": &d.Experts, "expert_used_count": &d.TopK,
	} {
		*field, _ = file.Metadata.Int(d.Architecture + "." + key)
		if byLayer, _ := file.Metadata.Ints(d.Architecture + "." + key); len(byLayer) > 0 {
			*field = slices.Max(byLayer)
		}
	}
	d.readLoop(file.Metadata)
	draftLayers, _ := file.Metadata.Int(d.Architecture + ".nextn_predict_layers")
	d.Layers -= draftLayers
	tokens, _ := file.Metadata.Texts("tokenizer.ggml.tokens")
	d.Vocab = len(tokens)
	for _, t := range file.Tensors {
		d.Parameters += int64(t.Values())
		d.TypeBytes[t.Type.String()] += t.Bytes
		if draftLayers > 0 && strings.HasPrefix(t.Name, fmt.Sprintf("blk.%d.", d.Layers)) {
			d.HeadBytes += t.Bytes
		}
		switch {
		case model.IsBundled(t.Name):
			d.BundledBytes += t.Bytes
		case t.Name == model.TableTensor:
			d.TableBytes += t.Bytes
		case strings.HasSuffix(t.Name, "_exps.weight"):
			d.ExpertBytes += t.Bytes
		default:
			d.OtherBytes += t.Bytes
		}
		if all {
			d.Tensors = append(d.Tensors, Tensor{t.Name, t.Type.String(), t.Shape, t.Bytes})
		}
	}
	if all {
		d.Metadata = map[string]any{}
		for key, value := range file.Metadata {
			d.Metadata[key] = brief(reflect.ValueOf(value))
		}
	}
	return d
}

func (d *Description) readLoop(metadata gguf.Metadata) {
	first, _ := metadata.Int(d.Architecture + ".loop.start")
	end, _ := metadata.Int(d.Architecture + ".loop.end")
	if visits, _ := metadata.Int(d.Architecture + ".loop.count"); visits > 1 {
		d.LoopLayers, d.LoopVisits = model.Range{First: first, End: end}.String(), visits
	}
}

// brief replaces a long array by its length, and a number that JSON lacks by its name.
func brief(v reflect.Value) any {
	const maxElements = 16
	switch {
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return fmt.Sprint(v)
	case v.Kind() != reflect.Slice:
		return v.Interface()
	case v.Len() > maxElements:
		return fmt.Sprintf("[%d of %v]", v.Len(), v.Type().Elem())
	}
	elements := make([]any, v.Len())
	for i := range elements {
		elements[i] = brief(v.Index(i))
	}
	return elements
}

// WriteTables prints the description for a person.
func (d *Description) WriteTables(out io.Writer) error {
	summary := newTable()
	add := func(label string, value any) {
		if value != 0 && value != "" {
			summary.AppendRow(table.Row{label, printable(value)})
		}
	}
	size := memory.FormatSize
	addSize := func(label string, bytes int64) {
		if bytes > 0 {
			add(label, size(bytes))
		}
	}
	summary.SetColumnConfigs([]table.ColumnConfig{{Number: 2, WidthMax: 100, WidthMaxEnforcer: text.WrapSoft}})
	add("file", d.Path)
	add("name", d.Name)
	add("architecture", d.Architecture)
	add("purpose", d.Purpose)
	add("image encoder", d.Projector)
	add("fingerprint", d.Fingerprint)
	if d.Parameters > 0 {
		add("parameters", humanize.Comma(d.Parameters))
	}
	add("layers", d.Layers)
	if d.LoopVisits > 0 {
		add("loop", fmt.Sprintf("layers %s run %d times", d.LoopLayers, d.LoopVisits))
	}
	add("hidden size", d.Hidden)
	add("heads", d.Heads)
	add("KV heads", d.KVHeads)
	add("experts in a layer", d.Experts)
	add("experts for a token", d.TopK)
	add("context", d.Context)
	add("vocabulary", d.Vocab)
	summary.AppendSeparator()
	addSize("file size", d.FileBytes)
	add("parts", d.Shards)
	addSize("to download", d.DownloadBytes)
	if d.ExpertBytes > 0 {
		add("expert weights", size(d.ExpertBytes))
		add("other weights", size(d.OtherBytes))
	}
	addSize("of those, prediction head", d.HeadBytes)
	addSize("n-gram table, on disk", d.TableBytes)
	addSize("bundled, not read", d.BundledBytes)
	for _, kind := range slices.Sorted(maps.Keys(d.TypeBytes)) {
		add(kind+" weights", size(d.TypeBytes[kind]))
	}
	summary.AppendSeparator()
	d.Fit.addRows(add)
	metadata, tensors := newTable("key", "value"), newTable("tensor", "type", "shape", "size")
	for _, key := range slices.Sorted(maps.Keys(d.Metadata)) {
		metadata.AppendRow(table.Row{printable(key), text.Snip(printable(d.Metadata[key]), 60, "…")})
	}
	for _, t := range d.Tensors {
		tensors.AppendRow(table.Row{printable(t.Name), t.Type, t.Shape, size(t.Bytes)})
	}
	for _, t := range []table.Writer{summary, metadata, tensors} {
		if t.Length() == 0 {
			continue
		}
		if _, err := fmt.Fprintln(out, t.Render()); err != nil {
			return err
		}
	}
	return nil
}

func newTable(header ...any) table.Writer {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	if len(header) > 0 {
		t.AppendHeader(header)
	}
	return t
}

// printable keeps a file's text from breaking a table or steering the terminal.
func printable(value any) string {
	s := strings.ToValidUTF8(fmt.Sprint(value), "\ufffd")
	if strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}
