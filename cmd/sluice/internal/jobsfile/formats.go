package jobsfile

import (
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

// numberFormat is what must be known of a cell's format to tell whether its text can stand for its value.
type numberFormat struct {
	isSet          bool
	isMisread      bool   // by excelize, which knows neither conditions nor fractions without a whole part
	hasZeroSection bool   // which excelize passes over
	dateParts      string // of a date or a time: its letters, such as "ymd"
}

// builtInFormat gives the gist of those numbered formats that are more than digits. The dates of East Asia and Thailand
// differ by region, so nothing but their month is counted on.
func builtInFormat(id int) string {
	switch {
	case id >= 27 && id <= 36, id >= 50 && id <= 58, id >= 71 && id <= 81:
		return "m"
	case id >= 41 && id <= 44:
		return "0;0;-"
	}
	return map[int]string{
		12: "?/?", 13: "?/?", 14: "ymd", 15: "ymd", 16: "md", 17: "ym", 18: "hm", 19: "hms", 20: "hm", 21: "hms", 22: "ymdhm",
		45: "ms", 46: "[h]ms", 47: "ms",
	}[id]
}

var (
	formatLiteral  = regexp.MustCompile(`"[^"]*"|[\\_*].`)
	formatBrackets = regexp.MustCompile(`\[[^]]*]`)
	formatDuration = regexp.MustCompile(`\[(h+|m+|s+)]`)
	formatMisread  = regexp.MustCompile(`\[[<>=]|[?#]/|general`)
)

func parseFormat(code string) numberFormat {
	code = formatLiteral.ReplaceAllString(strings.ToLower(code), "")
	if formatDuration.MatchString(code) {
		return numberFormat{} // it has no other spelling
	}
	format := numberFormat{isSet: true, isMisread: formatMisread.MatchString(code)}
	code = formatBrackets.ReplaceAllString(code, "")
	format.hasZeroSection = strings.Count(code, ";") > 1
	if digits, _, _ := strings.Cut(code, "s.0"); strings.ContainsAny(code, "ymdhs") && !strings.ContainsAny(digits, "0#") { // not "0.00 USD"
		format.dateParts = code
	}
	return format
}

// numberFormats returns the format of each style, after [keepDigits].
func (b *workbook) numberFormats() []numberFormat {
	if b.Styles.CellXfs == nil {
		return nil
	}
	custom := map[int]numberFormat{-1: {}}
	if b.Styles.NumFmts != nil {
		for _, format := range b.Styles.NumFmts.NumFmt {
			custom[format.NumFmtID] = parseFormat(format.FormatCode)
		}
	}
	formats := make([]numberFormat, len(b.Styles.CellXfs.Xf))
	for i, style := range b.Styles.CellXfs.Xf {
		id := *style.NumFmtID
		if _, isKnown := custom[id]; !isKnown {
			custom[id] = parseFormat(builtInFormat(id))
		}
		formats[i] = custom[id]
	}
	return formats
}

// mark returns the kind of mark that a cell with this value needs, if any.
func (f numberFormat) mark(value float64) (kind uint64, isNeeded bool) {
	switch {
	case !f.isSet:
		return 0, false
	case f.isMisread, f.hasZeroSection && value == 0:
		return markMisread, true
	case f.dateParts == "":
		return markNumber, true
	}
	lacks := func(part string) bool { return !strings.Contains(f.dateParts, part) }
	seconds := secondsOfDay(value)
	return markCutDate, value >= 1 && (lacks("y") || lacks("d")) || seconds > 0 && lacks("h") && (lacks("s") || seconds >= 3600) ||
		seconds%60 > 0 && lacks("s")
}

func secondsOfDay(days float64) int { return int(math.Round(math.Mod(days, 1)*86400)) % 86400 }

// plainNumber has the 15 digits that a spreadsheet keeps.
func plainNumber(value float64) string { return strconv.FormatFloat(value, 'G', 15, 64) }

// showsAllDigits reports whether a format has rounded nothing away.
func showsAllDigits(shown string, value float64) bool {
	digits := func(text string) string {
		return strings.Map(func(r rune) rune {
			if r < '0' || r > '9' {
				return -1
			}
			return r
		}, text)
	}
	mantissa, _, _ := strings.Cut(plainNumber(value), "E")
	return strings.Contains(digits(shown), strings.Trim(digits(mantissa), "0"))
}

// plainDate spells a date or a time as ISO 8601 does, to the second.
func (b *workbook) plainDate(days float64) string {
	moment, err := excelize.ExcelDateToTime(days, b.WorkBook.WorkbookPr != nil && b.WorkBook.WorkbookPr.Date1904)
	switch {
	case err != nil:
		return plainNumber(days)
	case days < 1:
		return moment.Format("15:04:05")
	case secondsOfDay(days) == 0:
		return moment.Format("2006-01-02")
	}
	return moment.Format("2006-01-02 15:04:05")
}
