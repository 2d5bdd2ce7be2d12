// Arrow's value and validity buffers to bins.

#define FORM_F32 0
#define FORM_F64 1
#define FORM_I32 2
#define FORM_I64 3
#define FORM_CODED 4

// One column of one batch. `values` and `validity` are offsets into its parcel, and `rule` is an offset into the
// recipes' own buffer: sorted keys, or a table from codes to bins.
typedef struct {
    u64 values, validity, rule;
    u32 has_validity, form, keys, first_bin, offset, width;
} Recipe;

// Four bytes of a row. For each feature in them, where its bins start in a histogram, or ABSENT.
typedef struct {
    u32 first_bins[4];
    u32 width;
} Word;

FUNCTION u32 bin_of(GLOBAL const u8* parcel, GLOBAL const u8* rules, GLOBAL const Recipe* recipe, u32 row) {
    if (recipe->has_validity && !(parcel[recipe->validity + row / 8] >> (row % 8) & 1)) return 0;
    GLOBAL const u8* values = parcel + recipe->values;
    u32 form = recipe->form;
    if (form == FORM_CODED) return ((GLOBAL const u16*)(rules + recipe->rule))[((GLOBAL const u32*)values)[row]];
    i64 key = form == FORM_F32 || form == FORM_I32 ? ((GLOBAL const i32*)values)[row] : ((GLOBAL const i64*)values)[row];
    if (form == FORM_F32) {
        i64 magnitude = key & 0x7FFFFFFF;
        if (magnitude > 0x7F800000) return 0;
        key = key < 0 ? -magnitude : magnitude;
    } else if (form == FORM_F64) {
        if ((key & 0x7FFFFFFFFFFFFFFFl) > 0x7FF0000000000000l) return 0;
        key = key_of_bits(key);
    }
    GLOBAL const i64* keys = (GLOBAL const i64*)(rules + recipe->rule);
    u32 low = 0, high = recipe->keys;
    while (low < high) {
        u32 middle = (low + high) / 2;
        if (keys[middle] < key) low = middle + 1; else high = middle;
    }
    return recipe->first_bin + low;
}

// Writes a batch's bins into a column-major matrix of `all_rows`.
KERNEL(GROUP) bin(GLOBAL const u8* parcel, GLOBAL const u8* rules, u64 first_recipe, u32 rows, u64 first_row,
                  u64 all_rows, GLOBAL u8* columns) {
    u32 blocks_per_column = (rows + GROUP - 1) / GROUP;
    GLOBAL const Recipe* recipe = (GLOBAL const Recipe*)(rules + first_recipe) + BLOCK / blocks_per_column;
    u32 row = BLOCK % blocks_per_column * GROUP + THREAD;
    if (row >= rows) return;
    u32 found = bin_of(parcel, rules, recipe, row);
    GLOBAL u8* cell = columns + recipe->offset * all_rows + (first_row + row) * recipe->width;
    if (recipe->width == 1) *cell = (u8)found; else *(GLOBAL u16*)cell = (u16)found;
}

// Makes the row-major copy.
KERNEL(GROUP) transpose(GLOBAL const u8* columns, GLOBAL const Word* words, u32 row_words, u64 rows, GLOBAL u32* matrix) {
    FOR_EACH(index, rows * row_words) {
        u64 row = index / row_words;
        u32 word = (u32)(index % row_words), width = words[word].width, packed = 0;
        for (u32 lane = 0; lane < 4; lane++) {
            if (words[word].first_bins[lane] == ABSENT) continue;
            u32 offset = 4 * word + lane * width;
            packed |= read_bin(columns + offset * rows + row * width, width) << (8 * lane * width);
        }
        matrix[index] = packed;
    }
}
