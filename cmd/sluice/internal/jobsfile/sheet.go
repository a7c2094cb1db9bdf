package jobsfile

import (
	"archive/zip"
	"bufio"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"

	"github.com/sluice/sluice/internal/wire"
)

// The rows of excelize give "" for a merged cell and for a formula that nobody has computed, and end in silence where a
// sheet is cut off. So the sheet is first searched for such cells, and each gets a mark: {row, column, kind, detail}. So do
// the numbers whose format may spoil them.
const (
	markUncomputed = iota
	markError
	markMisread // the detail of these three is the value's bits
	markNumber
	markCutDate
	markMerged // the detail is the last row
)

const uncomputed = "is a formula that was never computed; open the file in a spreadsheet, recalculate, and save it"

// rows gives a sheet's cells as a spreadsheet shows them.
func (b *workbook) rows(sheet string) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		rows, err := b.Rows(sheet)
		if err != nil {
			yield(row{}, damaged(err))
			return
		}
		defer rows.Close()
		for number := 1; err == nil && rows.Next(); number++ {
			r := row{Number: number, isHidden: rows.GetRowOpts().Hidden}
			r.Cells, err = rows.Columns()
			for _, cell := range r.Cells {
				r.SizeBytes += len(cell)
			}
			if r.SizeBytes > wire.MaxJobBytes {
				err = fmt.Errorf("row %d is larger than the limit of %d MiB", number, wire.MaxJobBytes>>20)
			}
			if err == nil && !yield(r, nil) {
				return
			}
		}
		if err = errors.Join(err, rows.Error()); err != nil {
			yield(row{}, damaged(err))
		}
	}
}

// copySheet stores a sheet's rows for [storedRows].
func (b *workbook) copySheet(ctx context.Context, sheet string, to *scratch, remarks *notes) error {
	var marks sorter
	defer marks.Close()
	if err := b.markCells(ctx, sheet, &marks); err != nil {
		return err
	}
	sorted, merged := marks.sorted(), map[int]mergedCell{}
	out := bufio.NewWriterSize(to, windowBytes)
	encoder := json.NewEncoder(out)
	for r, err := range b.rows(sheet) {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		b.applyMarks(&r, sorted, merged)
		if r.isEmpty() {
			continue
		}
		if r.isHidden {
			remarks.addRow(r.Number, "hidden or filtered out in the sheet, but read like the others")
		}
		if err := encoder.Encode(r); err != nil {
			return err
		}
		if to.size > maxFileBytes {
			return errTooLarge
		}
	}
	return errors.Join(sorted.err, out.Flush())
}

// mergedCell is the top of cells that are merged down a column.
type mergedCell struct {
	text, whole, flaw string
	lastRow           int
}

// applyMarks sets the row's flaws and whole values, and gives it the merged cells from above that it shares.
func (b *workbook) applyMarks(r *row, marks *merge, merged map[int]mergedCell) {
	r.Flaws, r.Whole = map[int]string{}, map[int]string{}
	reach := func(column int) { r.Cells = append(r.Cells, make([]string, max(column+1-len(r.Cells), 0))...) }
	isBlank := r.filled() == 0
	for column, cell := range merged {
		if cell.lastRow < r.Number {
			delete(merged, column)
		} else if !isBlank {
			reach(column)
			r.Cells[column] = cell.text
			if cell.whole != "" {
				r.Whole[column] = cell.whole
			}
			if cell.flaw != "" {
				r.Flaws[column] = cell.flaw
			}
		}
	}
	for marks.more() && marks.peek()[0] <= uint64(r.Number) {
		mark := marks.next()
		column := int(mark[1]) - 1
		reach(column)
		switch value := math.Float64frombits(mark[3]); mark[2] {
		case markUncomputed:
			r.Cells[column] = ""
			r.Flaws[column] = uncomputed
		case markError:
			r.Flaws[column] = "is the error " + strconv.Quote(wire.Clip(r.Cells[column], 20))
		case markMisread:
			r.Cells[column] = plainNumber(value)
		case markNumber:
			if !showsAllDigits(r.Cells[column], value) {
				r.Whole[column] = plainNumber(value)
			}
		case markCutDate:
			r.Whole[column] = b.plainDate(value)
		case markMerged:
			merged[column] = mergedCell{r.Cells[column], r.Whole[column], r.Flaws[column], int(mark[3])}
		}
	}
}

func storedRows(content *scratch) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		decoder := json.NewDecoder(bufio.NewReaderSize(io.NewSectionReader(content, 0, content.size), windowBytes))
		for {
			var r row
			err := decoder.Decode(&r)
			if err == io.EOF || !yield(r, err) || err != nil {
				return
			}
		}
	}
}

// markCells adds the marks of a sheet, and finishes them.
func (b *workbook) markCells(ctx context.Context, sheet string, marks *sorter) error {
	part, err := b.openSheet(sheet)
	if err != nil {
		return damaged(err)
	}
	defer part.Close()
	// A program that computes nothing writes 0 for each formula, and asks the spreadsheet to compute them on opening.
	calculation := b.WorkBook.CalcPr
	zeroIsUncomputed := calculation != nil && calculation.FullCalcOnLoad != nil && *calculation.FullCalcOnLoad
	decoder := xml.NewDecoder(part)
	decoder.CharsetReader = b.CharsetReader
	formats := b.numberFormats()
	var rowNumber, column int
	for ctx.Err() == nil {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return marks.finish()
		}
		element, _ := token.(xml.StartElement)
		var mark tuple
		switch element.Name.Local {
		case "row":
			rowNumber, column = rowNumber+1, 0
			if number := attribute(element, "r"); number != "" {
				rowNumber, err = strconv.Atoi(number)
			}
		case "c":
			var cell struct {
				Formula *struct{} `xml:"f"`
				Value   *string   `xml:"v"`
				Style   uint      `xml:"s,attr"`
			}
			column++
			if name := attribute(element, "r"); name != "" {
				column, _, err = excelize.CellNameToCoordinates(name)
			}
			err = errors.Join(err, decoder.DecodeElement(&cell, &element))
			kind := attribute(element, "t")
			switch isFormula := cell.Formula != nil && kind != "inlineStr"; {
			case kind == "e":
				mark = tuple{uint64(rowNumber), uint64(column), markError}
			case isFormula && (cell.Value == nil || *cell.Value == "" && kind != "str" || *cell.Value == "0" && zeroIsUncomputed):
				mark = tuple{uint64(rowNumber), uint64(column), markUncomputed}
			case cell.Value != nil && (kind == "" || kind == "n") && cell.Style > 0 && cell.Style < uint(len(formats)):
				value, notNumber := strconv.ParseFloat(*cell.Value, 64)
				if markKind, isNeeded := formats[cell.Style].mark(value); isNeeded && notNumber == nil {
					mark = tuple{uint64(rowNumber), uint64(column), markKind, math.Float64bits(value)}
				}
			}
		case "mergeCell":
			mark, err = mergeMark(attribute(element, "ref"))
		}
		if err != nil {
			return damaged(err)
		}
		if mark != (tuple{}) {
			if err := marks.add(mark); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// mergeMark takes a range such as A2:A5.
func mergeMark(cells string) (tuple, error) {
	first, last, isRange := strings.Cut(cells, ":")
	if !isRange {
		return tuple{}, nil
	}
	column, firstRow, firstErr := excelize.CellNameToCoordinates(first)
	_, lastRow, lastErr := excelize.CellNameToCoordinates(last)
	return tuple{uint64(firstRow), uint64(column), markMerged, uint64(lastRow)}, errors.Join(firstErr, lastErr)
}

func attribute(element xml.StartElement, name string) string {
	for _, attribute := range element.Attr {
		if attribute.Name.Local == name {
			return attribute.Value
		}
	}
	return ""
}

// openSheet opens a sheet's XML, which the workbook's relationships name.
func (b *workbook) openSheet(sheet string) (io.ReadCloser, error) {
	var index struct {
		Relationship []struct {
			ID     string `xml:"Id,attr"`
			Target string `xml:",attr"`
		}
	}
	part, err := b.openPart("xl/_rels/workbook.xml.rels")
	if err != nil {
		return nil, err
	}
	defer part.Close()
	if err := xml.NewDecoder(part).Decode(&index); err != nil {
		return nil, err
	}
	id := b.WorkBook.Sheets.Sheet[slices.Index(b.GetSheetList(), sheet)].ID
	for _, relationship := range index.Relationship {
		if relationship.ID != id {
			continue
		}
		if absolute, ok := strings.CutPrefix(relationship.Target, "/"); ok {
			return b.openPart(absolute)
		}
		return b.openPart(path.Join("xl", relationship.Target))
	}
	return nil, errors.New("it does not say where the sheet is")
}

func (b *workbook) openPart(name string) (io.ReadCloser, error) {
	i := slices.IndexFunc(b.parts.File, func(part *zip.File) bool { return partName(part) == strings.ToLower(name) })
	if i < 0 {
		return nil, fmt.Errorf("it has no part %q", name)
	}
	return b.parts.File[i].Open()
}
