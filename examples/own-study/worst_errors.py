from shiftsweep import analysis

tested = analysis.predictions("own-study", splits="ood_test")
wrong = tested.query("algorithm == 'ERM' and environment == 'amber' and label != prediction")
worst = wrong.sort_values("confidence", ascending=False).drop_duplicates("id").head(3)
print(worst[["id", "seed", "label", "prediction", "confidence"]].round(2).to_string(index=False))
