import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import matcher
from matcher.names.normalization.normalizer import normalize_chunk
from matcher.names.normalization.rule_compiler import compile_rules
from matcher.names.normalization.text_columns import translate_strings
from matcher.runtime.arrays import to_string_array


def collect_variants(raw_name):
    return set(normalize_chunk(to_string_array([raw_name]), compile_rules())[0].strings.to_pylist())


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("（公財）白樺文化財団", "公益財団法人白樺文化財団"),
        ("ｶ)ｱｵﾊﾞｼﾖﾂﾌﾟ", "株式会社アオバショップ"),
        ("青葉データセンタ(株)", "青葉データセンター株式会社"),
        ("青葉電機株式会社 他3社", "青葉電機(株)"),
        ("(주)새솔정밀", "새솔정밀 주식회사"),
        ("บจก. สายลมการช่าง", "บริษัท สายลมการช่าง จำกัด"),
        ("บมจ. สายลมการช่าง", "บริษัท สายลมการช่าง จำกัด (มหาชน)"),
        ("شركة الأفق الأزرق ذات مسؤولية محدودة", "الافق الازرق ذ.م.م"),
        ("ΚΑΡΒΕΛΑΣ ΑΝΩΝΥΜΗ ΕΜΠΟΡΙΚΗ ΚΑΙ ΒΙΟΜΗΧΑΝΙΚΗ ΕΤΑΙΡΕΙΑ", "Καρβέλας Α.Β.Ε.Ε."),
        ("ΚΑΡΒΕΛΑΣ ΜΟΝΟΠΡΟΣΩΠΗ Ε.Π.Ε.", "ΚΑΡΒΕΛΑΣ ΜΕΠΕ"),
        ("KAPBEΛAΣ AE", "ΚΑΡΒΕΛΑΣ ΑΕ"),  # the left has Latin look-alikes
        ("ZORVΑΝΕ LTD", "Zorvane Ltd"),  # the left has Greek look-alikes
        ("ООО Cевeрлeс", "Общество с ограниченной ответственностью Северлес"),
    ],
)
def test_names_have_the_same_tokens_and_legal_form(left, right):
    result = matcher.normalize([left, right])
    assert result.normalized[0] == result.normalized[1]
    assert result.legal_form[0] == result.legal_form[1] != ""


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("鴻遠電機股份有限公司", "鸿远电机股份有限公司"),
        ("株式会社髙澤製作所", "株式会社高沢製作所"),
        ("ООО Южхимцентр", "Yuzhkhimtsentr OOO"),
        ("ООО Южхимцентр", "Juzhhimcentr OOO"),
        ("ТОВ Дніпрогідросила", "Dniprohidrosyla TOV"),
        ("ΜΗΧΑΝΟΤΕΚ ΑΕ", "MHXANOTEK AE"),
        ("青森県青葉市", "青葉市役所"),
        ("ΜΠΟΥΡΑΣ ΑΕ", "Bouras SA"),
    ],
)
def test_names_share_a_variant(left, right):
    assert collect_variants(left) & collect_variants(right)


@pytest.mark.parametrize(
    ("company", "site"),
    [
        ("青葉電機株式会社", "青葉電機株式会社 南部営業所"),
        ("株式会社青葉電機", "株式会社青葉電機仙台支店"),
        ("株式会社青葉電機", "株式会社青葉電機 計測事業部"),
        ("青葉大学", "青葉大学医学部附属病院"),
        ("鸿远电机有限公司", "鸿远电机有限公司南京分公司"),
        ("(주)새솔정밀", "(주)새솔정밀 수원지점"),
        ("บริษัท สายลมการช่าง จำกัด", "บริษัท สายลมการช่าง จำกัด สาขาบางนา"),
        ("شركة الافق الازرق", "شركة الافق الازرق فرع جدة"),
        ("ООО Северлес", "ООО «Северлес» (Тульский филиал)"),
    ],
)
def test_branch_is_a_site_of_its_company(company, site):
    assert matcher.normalize([company, site]).normalized.nunique() == 1
    assert matcher.normalize([company, site], keep_sites=True).normalized.nunique() == 2


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("青葉大学", "青葉大学出版会"),
        ("鸿远电机(上海)有限公司", "鸿远电机(北京)有限公司"),
        ("青葉電機株式会社", "青葉電機株式会社・白樺工業株式会社共同企業体"),
    ],
)
def test_different_entities_share_no_variant(left, right):
    assert not collect_variants(left) & collect_variants(right)


def test_script_rules_are_disabled_with_the_builtin_rules():
    assert matcher.normalize(["(一社)白樺"], shipped_rules=False).normalized[0] == "一 社 白 樺"


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.text(max_size=12), max_size=5))
def test_column_translation_equals_translating_each_string(texts):
    column = to_string_array(["skipped", *texts])[1:]
    assert translate_strings(column, str.casefold).to_pylist() == [text.casefold() for text in texts]
