package simulate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
)

// WriteJSON writes one row to a line.
func WriteJSON(out io.Writer, rows []Row) error {
	encoder := json.NewEncoder(out)
	for _, row := range rows {
		if err := encoder.Encode(row); err != nil {
			return err
		}
	}
	return nil
}

func WriteTable(out io.Writer, rows []Row) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "fraction\tpolicy\thit rate\tmisses/round\tp90\textra ms/round\tp90\tfreed GiB\t")
	for _, r := range rows {
		fmt.Fprintf(table, "%g\t%s\t%.3f\t%.1f\t%.1f\t%.1f\t%.1f\t%.2f\t\n",
			r.Fraction, r.Policy, r.HitRate, r.MissesMean, r.MissesP90, r.ExtraMSMean, r.ExtraMSP90, r.FreedGiB)
	}
	return table.Flush()
}

// PlotFormat returns the image format that a file's name asks for.
func PlotFormat(path string) (string, error) {
	format := strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
	if !slices.Contains([]string{"png", "svg", "pdf", "jpg", "jpeg"}, format) {
		return "", fmt.Errorf("the name %q must end in .png, .svg, .pdf or .jpg", path)
	}
	return format, nil
}

// WritePlot draws hit rate against size, a line for each policy.
func WritePlot(out io.Writer, format, title string, rows []Row) error {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = title, "share of the experts in the cache", "hit rate"
	p.Add(plotter.NewGrid())
	var names []string
	points := map[string]plotter.XYs{}
	for _, row := range rows {
		if points[row.Policy] == nil {
			names = append(names, row.Policy)
		}
		points[row.Policy] = append(points[row.Policy], plotter.XY{X: row.Fraction, Y: row.HitRate})
	}
	var lines []any
	for _, name := range names {
		slices.SortFunc(points[name], func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
		lines = append(lines, name, points[name])
	}
	if err := plotutil.AddLinePoints(p, lines...); err != nil {
		return err
	}
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0, 1, 0, 1
	image, err := p.WriterTo(7*vg.Inch, 4.5*vg.Inch, format)
	if err == nil {
		_, err = image.WriteTo(out)
	}
	return err
}
