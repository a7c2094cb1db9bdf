package modelcache

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

// WriteJSON writes what [Cache.WriteTables] does, with the paths.
func (c *Cache) WriteJSON(out io.Writer) error {
	type sized struct {
		Model
		Bytes int64 `json:"bytes"`
	}
	withSizes := func(models []Model) []sized {
		all := []sized{}
		for _, m := range withEntries(models) {
			all = append(all, sized{Model{Name: m.Name, Entries: m.shown()}, bytesOf([]Model{m}, anyEntry)})
		}
		return all
	}
	return json.NewEncoder(out).Encode(struct {
		Models   []sized `json:"models"`
		Other    []sized `json:"other"`
		Bytes    int64   `json:"bytes"`
		CacheDir string  `json:"cache_dir"`
		HubDir   string  `json:"hub_dir"`
	}{withSizes(c.models), withSizes(c.others), bytesOf(c.All(), anyEntry), c.dir, c.hub.CacheDir})
}

// WriteTables writes the models, what belongs to none, and the total.
func (c *Cache) WriteTables(out io.Writer) error {
	var page strings.Builder
	if len(withEntries(c.models)) == 0 {
		page.WriteString("There are no models in the cache. 'sluice pull' fetches one.\n")
	}
	page.WriteString(tableOf("Model", c.models))
	page.WriteString(tableOf("Of no model here", c.others))
	if len(withEntries(c.Orphans())) > 0 {
		page.WriteString("experts/… is left from a deleted model, or belongs to a GGUF file of your own.\n" +
			"'sluice models rm --orphans' deletes all such.\n")
	}
	all, downloads := bytesOf(c.All(), anyEntry), bytesOf(c.All(), func(e Entry) bool { return e.isDownload })
	fmt.Fprintf(&page, "Total: %s, with %s in %s and %s of downloads in %s\n",
		size(all), size(all-downloads), c.dir, size(downloads), c.hub.CacheDir)
	_, err := io.WriteString(out, page.String())
	return err
}

func withEntries(models []Model) []Model {
	return slices.DeleteFunc(slices.Clone(models), func(m Model) bool { return len(m.shown()) == 0 })
}

// tableOf is empty if there is nothing to show.
func tableOf(heading string, models []Model) string {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	t.SetColumnConfigs([]table.ColumnConfig{{Number: 3, Align: text.AlignRight}, {Number: 4, Align: text.AlignRight}})
	t.AppendHeader(table.Row{heading, "Files", "Size", "Total"})
	for _, m := range withEntries(models) {
		name, total := printable(m.Name), size(bytesOf([]Model{m}, anyEntry))
		for _, e := range m.shown() {
			t.AppendRow(table.Row{name, m.label(e), size(e.Bytes), total})
			name, total = "", ""
		}
	}
	if t.Length() == 0 {
		return ""
	}
	return t.Render() + "\n"
}

// label names an entry, with its revision if the model has several.
func (m Model) label(e Entry) string {
	label := string(e.Kind)
	switch {
	case e.Kind == Partial && e.isDownload && !slices.ContainsFunc(e.Paths, isWeights):
		label = "settings"
	case e.Kind == Partial && e.isDownload:
		label = "partial download"
	case e.Kind == Partial:
		label = "partial file"
	case e.Kind == Part && e.Quant == "":
		label = "part of download"
	case e.Kind == Part:
		label = "part of conversion"
	case e.Kind == KV:
		label = "KV of all models"
	}
	label = strings.TrimSpace(label + " " + e.Quant)
	if m.hasOtherRevision(e) {
		label += " of " + e.Revision
	}
	if e.Layers != "" {
		label += ", layers " + e.Layers
	}
	return label
}

func isWeights(path string) bool {
	return slices.Contains([]string{".safetensors", ".gguf", ".incomplete"}, strings.ToLower(filepath.Ext(path)))
}

func (m Model) hasOtherRevision(e Entry) bool {
	isOfOther := func(other Entry) bool { return other.Revision != e.Revision && other.Revision != "" }
	return e.Revision != "" && slices.ContainsFunc(m.shown(), isOfOther)
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// printable quotes a name that has control characters, as a file's name may.
func printable(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return name
}
